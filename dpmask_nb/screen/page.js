// The coding screen's page, as an anywidget module. It sends requests and draws the views that come back:
// nbs/22_screen/14_protocol.ipynb has the rules. Text only ever enters the page as text nodes.

// ---------------------------------------------------------------- Elements

/** An element such as h("p.hint", {title: "…"}, "text", child). Null and false children are left out. */
function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, parts);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** A part of the page that is drawn again only when its data change, and that keeps the focus where it was. */
function part(element, draw) {
  let drawn;
  const update = (...data) => {
    if (drawn === (drawn = JSON.stringify(data))) return false;
    const controls = () => [...element.querySelectorAll("button, input, select, textarea")];
    const focused = controls().indexOf(document.activeElement);
    fill(element, draw(...data));
    if (focused >= 0) (controls()[focused] ?? element.closest(".dpmask"))?.focus({ preventScroll: true });
    return true;
  };
  return Object.assign(update, { element });
}

const key = (name) => h("kbd", { "aria-hidden": "true" }, name);
const field = (label, control) => h("label", h("span", label), control);
const chips = (codes) => codes.map((code) => h("bdi.chip", code));
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function choice(options, chosen) {
  const select = h("select", options.map(([value, text]) => h("option", { value }, text)));
  if (chosen !== undefined) select.value = chosen;
  return select;
}

function form(className, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h(`form.${className}`, { onsubmit }, children);
}

// ---------------------------------------------------------------- The connection

const PATIENCE = 4000; // ms without an answer, after which the connection counts as lost
const LONG_PATIENCE = 120000; // for the actions that may read the study again
const SLOW = new Set(["refresh", "describe", "merge", "draw", "undo"]);
const STAYING = new Set(["ping", "refresh", "note", "flag", "reasons", "panel", "report"]); // on the same card

class Connection {
  tab = crypto.getRandomValues(new Uint32Array(3)).join("-");
  unanswered = [];
  sent = 0;
  isClosed = false;

  constructor(model, onView) {
    this.model = model;
    this.receive = (view) => {
      if (view.tab !== this.tab) return; // in Jupyter, every tab hears every answer
      const request = this.unanswered.find(({ number }) => number === view.number);
      this.unanswered = this.unanswered.filter(({ number }) => number > view.number);
      onView(view, request?.action);
    };
    this.close = () => {
      this.isClosed = true;
      onView();
    };
    model.on("msg:custom", this.receive);
    model.on("comm:close", this.close);
  }

  send(action, fields) {
    const request = { tab: this.tab, number: ++this.sent, action, ...fields };
    this.unanswered.push({ number: request.number, action, time: performance.now() });
    try {
      this.model.send(request);
    } catch {
      // A kernel that has gone throws here. That is the same as no answer.
    }
  }

  get waited() {
    return this.unanswered.length ? performance.now() - this.unanswered[0].time : 0;
  }

  get isLost() {
    const isSlow = SLOW.has(this.unanswered[0]?.action);
    return this.isClosed || this.waited > (isSlow ? LONG_PATIENCE : PATIENCE);
  }

  /** Whether the card may be about to change, so that a key could not be meant for the next one. */
  get isMoving() {
    return this.unanswered.some(({ action }) => !STAYING.has(action));
  }

  stop() {
    this.model.off("msg:custom", this.receive);
    this.model.off("comm:close", this.close);
  }
}

// ---------------------------------------------------------------- The row in its conversation

const REASONS = {
  uncertain: "The model would learn from this row",
  rare: "It may have the code that you are looking for",
  disputed: "The model doubts this row’s code",
  disagreement: "The coders differ on this row",
  audit: "A row of the audit",
  random: "A random row",
};

function turnLine({ speaker, time, text, codes }, pieces) {
  const words = pieces ? pieces.map(([piece, isMarked]) => (isMarked ? h("mark", piece) : piece)) : text;
  return h(
    "div.turn",
    h("div.who", h("bdi", speaker), time && h("span.time", time)),
    h("div.said", { dir: "auto" }, words || h("i", "(nothing)"), " ", chips(codes)),
  );
}

function suggestionLine(card, isSeveral) {
  if (card.suggestion) {
    const { codes, probability } = card.suggestion;
    const sureness = probability !== null && h("span.faint", `${Math.round(100 * probability)}% sure`);
    return [h("span", "Suggested: "), h("b", chips(codes)), sureness, !isSeveral && key("Enter")];
  }
  if (card.is_blind) return [h("b.blind", "Blind"), "No suggestion: your code will test the model. Try not to skip it."];
  return [h("span.faint", "No suggestion.")];
}

function coderColumns(coders, scheme, choose) {
  const definition = (name) => scheme.codes.find((code) => code.name === name)?.definition;
  return coders.map(({ coder, codes, note }) =>
    h(
      "button.coder",
      { type: "button", onclick: choose(codes) },
      h("b", coder),
      h("span", chips(codes)),
      codes.map((code) => h("span.faint", definition(code))),
      note && h("span.their-note", { dir: "auto" }, `Note: ${note}`),
    ),
  );
}

function whyNoCard(order) {
  if (!order) return "No rows are left in this sheet, but for any that you skipped.";
  if (order.is_looking) return "The model is looking for rows…";
  const lines = {
    rare: "The model has no row to offer for this code. Give it a definition, or find a first row by a search.",
    slips: "The model disputes no more of your codes.",
    search: !order.query ? "Type some words to search for." : order.matches ? "No more matches." : "No row matches.",
    flagged: "No more rows have a flag or a note.",
    audit: "No row of the audit waits for you. You can draw more above.",
    second: "No row waits for your second code. Only rows that another coder has coded blind come here.",
    settle: "There is nothing more to settle.",
  };
  return lines[order.name] ?? "No uncoded rows are left, but for any that you skipped. Choose the order again for those.";
}

/** The codes that match what was typed, best first: by the start of the name, of a word in it, or anywhere. */
function matching(codes, typed) {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const wanted = plain(typed.trim());
  const words = wanted.split(/\s+/);
  const rank = ({ name, definition }) => {
    const own = plain(name.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")).split(/[^\p{L}\p{N}]+/u);
    return [
      plain(name) === wanted,
      plain(name).startsWith(wanted),
      words.every((word) => own.some((start) => start.startsWith(word))),
      plain(name).includes(wanted),
      plain(definition).includes(wanted),
    ].indexOf(true);
  };
  return codes.filter((code) => rank(code) >= 0).sort((a, b) => rank(a) - rank(b));
}

// ---------------------------------------------------------------- The panel for coding

const ORDERS = [
  ["With the model", { learn: "Most to learn", spoken: "As spoken", rare: "One code", slips: "Likely slips" }],
  ["Find", { search: "Search", flagged: "Flagged" }],
  ["Blind", { random: "Random", audit: "Audit", second: "Second coding" }],
  ["Together", { settle: "Settle" }],
];

class CodingPanel {
  picked = null; // the codes chosen so far, while the row is taking several
  highlighted = 0; // among the matches
  noteSerial = null; // of the card whose note is being written

  constructor(page) {
    this.page = page;
    this.typed = h("input", {
      type: "text",
      autocomplete: "off",
      placeholder: "Type a code’s name",
      "aria-label": "Find a code by its name",
      oninput: () => this.highlight(0),
      onkeydown: (event) => this.typeAheadKey(event),
    });
    this.note = h("textarea", { rows: 2, maxlength: 5000, dir: "auto", onblur: () => this.saveNote() });
    this.note.addEventListener("focus", () => (this.noteSerial ??= page.view.serial));
    this.note.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      page.takeKeys();
    });
    this.noteField = field("Your note. Enter saves it.", this.note);
    this.alwaysSeveral = h("input", { type: "checkbox", onchange: () => this.startRow() });

    this.orders = part(h("div.orders"), (...data) => this.drawOrders(...data));
    this.options = part(h("div.options"), (...data) => this.drawOptions(...data));
    this.place = part(h("div.place"), (...data) => this.drawPlace(...data));
    const context = (label) => ({ tabindex: 0, role: "group", "aria-label": label });
    this.before = part(h("div.before", context("Said before")), (turns) => h("div", turns.map((t) => turnLine(t))));
    this.after = part(h("div.after", context("Said after")), (turns) => turns.map((turn) => turnLine(turn)));
    const live = { role: "group", "aria-label": "The row to code", "aria-live": "polite" };
    this.row = part(h("div.row", live), (...data) => this.drawRow(...data));
    this.similar = part(h("div.similar"), (...data) => this.drawSimilar(...data));
    this.codes = part(h("div.codes", { role: "group", "aria-label": "Codes" }), (...data) => this.drawCodes(...data));
    this.commands = part(h("div.commands"), (...data) => this.drawCommands(...data));
    this.match = part(h("div.unseen", { role: "status" }), (name) => name);

    const talk = [this.place, this.before, this.row, this.after, this.similar].map((each) => each.element);
    const always = h("label.check", this.alwaysSeveral, "Several codes on every row");
    this.element = h(
      "div.coding",
      this.orders.element,
      h("div.settings", this.options.element, always),
      h("section.talk", { "aria-label": "The conversation" }, talk),
      h("section.scheme", { "aria-label": "The scheme" }, this.typed, this.match.element, this.codes.element),
      h("div.below", this.commands.element, this.noteField),
    );
  }

  get card() {
    return this.page.view.card;
  }

  // Acting

  startRow() {
    this.picked = this.alwaysSeveral.checked ? [...(this.card?.turn.codes ?? [])] : null;
    if (document.activeElement !== this.typed) this.typed.value = ""; // or the next name has been begun already
    if (document.activeElement === this.note) this.page.takeKeys();
    this.draw();
  }

  give(codes) {
    if (this.card && codes.length) this.page.ask("code", { codes });
  }

  choose(name) {
    if (!this.card || !this.page.takesKeys) return;
    this.typed.value = "";
    if (!this.picked) this.give([name]);
    else this.picked = this.picked.includes(name) ? this.picked.filter((n) => n !== name) : [...this.picked, name];
    this.draw();
  }

  accept() {
    this.give(this.picked?.length ? this.picked : (this.card?.suggestion?.codes ?? []));
  }

  toggleSeveral() {
    this.picked = this.picked || !this.card ? null : [...this.card.turn.codes];
    this.draw();
  }

  editNote() {
    this.noteField.hidden = false;
    this.note.focus();
  }

  saveNote() {
    const isSameCard = this.noteSerial === this.page.view.serial;
    if (document.activeElement !== this.note) this.noteSerial = null; // and it is not just the window that was left
    if (isSameCard && this.card && this.note.value.trim() !== this.card.note) this.page.ask("note", { text: this.note.value });
    else this.draw();
  }

  search() {
    if (this.page.view.order.name === "search") this.options.element.querySelector("input").select();
    else this.page.ask("order", { name: "search" });
  }

  /** Each command as [key, its name on the button, what it does, whether it can be done, whether it is on]. */
  commandList() {
    const { view, scheme, ask } = this.page;
    const card = this.card;
    const ofAny = [
      ["Enter", this.picked?.length ? "Save" : "Accept", () => this.accept(), this.picked?.length || card?.suggestion],
      ["+", "Several", () => this.toggleSeveral(), card, Boolean(this.picked)],
      ["ArrowRight", "Skip", () => ask("skip"), card],
      ["ArrowLeft", "Back", () => ask("back"), view.can_go_back],
      ["Control+Z", "Undo", () => ask("undo"), view.can_undo],
      ["Delete", "Clear", () => ask("code", { codes: [] }), card?.turn.codes.length],
    ];
    const ofStudy = [
      ["!", "Flag", () => ask("flag", { on: !card.is_flagged }), card, Boolean(card?.is_flagged)],
      ["#", "Note", () => this.editNote(), card],
      ["?", "Why", () => ask("reasons", { on: !view.wants_reasons }), true, view.wants_reasons],
      ["/", "Search", () => this.search(), true],
    ];
    return scheme.is_study ? [...ofAny, ...ofStudy] : ofAny;
  }

  /** Do what the key stands for, and say whether it stands for anything. */
  press(name) {
    const command = this.commandList().find(([own]) => own === name);
    const code = this.page.scheme.codes.find((code) => code.key === name);
    if (command?.[3]) command[2]();
    else if (code) this.choose(code.name);
    else if (name === "Escape") this.startRow();
    else if (/^[\p{L}\p{N}]$/u.test(name) && !this.isKeyless(name)) {
      this.typed.focus({ preventScroll: true }); // which then gets the letter
      return false;
    } else return Boolean(command);
    return true;
  }

  /** A digit beside those that are keys is a slip of the finger, and starts no search. */
  isKeyless(name) {
    return /\d/.test(name) && this.page.scheme.codes.some((code) => code.key);
  }

  get matches() {
    return this.typed.value.trim() ? matching(this.page.scheme.codes, this.typed.value) : null;
  }

  highlight(place) {
    this.highlighted = Math.max(0, Math.min(place, (this.matches?.length ?? 1) - 1));
    this.draw();
  }

  typeAheadKey(event) {
    if (event.isComposing) return;
    const match = this.matches?.[this.highlighted];
    if (event.key === "ArrowDown") this.highlight(this.highlighted + 1);
    else if (event.key === "ArrowUp") this.highlight(this.highlighted - 1);
    else if (event.key === "Enter" && match && !event.repeat) this.choose(match.name);
    else if (event.key === "Escape" || (event.key === "Backspace" && this.typed.value.length <= 1)) {
      this.typed.value = "";
      this.draw();
    } else return;
    event.preventDefault();
    if (!this.typed.value) this.page.takeKeys();
  }

  // Drawing

  draw() {
    const { view, scheme } = this.page;
    const { card, order } = view;
    if (order) {
      this.orders(order.name, order.waiting, order.has_others);
      const isNew = this.options(order.name, order.code, order.query, scheme.serial, view.suggestions);
      if (isNew && order.name === "search" && !order.query) this.options.element.querySelector("input").focus();
    }
    this.place(card && [card.conversation, card.place, card.reason, card.is_flagged], order?.matches);
    this.before(card?.before ?? []);
    this.after(card?.after ?? []);
    this.row(card, view.reasons?.pieces, card ? "" : whyNoCard(order), this.picked, scheme.serial);
    this.similar(view.wants_reasons && Boolean(card), Boolean(card?.suggestion), view.reasons?.similar);

    const matches = this.matches;
    const highlighted = matches?.[this.highlighted]?.name;
    const [chosen, suggested] = [this.picked ?? card?.turn.codes ?? [], card?.suggestion?.codes ?? []];
    this.codes(scheme.serial, matches?.map((code) => code.name));
    this.markCodes(chosen, suggested, highlighted);
    this.match(matches ? (highlighted ?? "No code matches") : "");
    this.commands(this.commandList().map(([name, text, , canBeDone, isOn]) => [name, text, Boolean(canBeDone), isOn]));

    if (document.activeElement !== this.note && !this.page.isWaitingFor("note")) {
      this.note.value = card?.note ?? "";
      this.noteField.hidden = !card?.note;
    }
  }

  drawOrders(chosen, waiting, hasOthers) {
    const button = ([name, text]) =>
      (hasOthers || !["second", "settle"].includes(name)) &&
      this.page.button([text, waiting[name] > 0 && h("span.count", number(waiting[name]))], name === chosen, () =>
        this.page.ask("order", { name }),
      );
    return ORDERS.map(([title, orders]) => {
      const buttons = Object.entries(orders).map(button).filter(Boolean);
      return buttons.length > 0 && h("div", { role: "group", "aria-label": `Next row: ${title}` }, h("small", title), buttons);
    });
  }

  drawOptions(name, code, query, _scheme, hasSuggestions) {
    const { scheme, ask, takeKeys } = this.page;
    const option = (label, control, action, submit) => {
      const onSubmit = () => {
        submit(control.value);
        takeKeys();
      };
      return form("inline", onSubmit, field(label, control), h("button", action));
    };
    const options = {
      spoken: () => {
        const names = scheme.conversations.map((text, place) => [place + 1, text]);
        return option("Jump to", choice(names), "Go", (place) => ask("order", { name, amount: +place }));
      },
      rare: () => {
        const codes = choice(scheme.codes.map(({ name }) => [name, name]), code);
        return option("More rows of", codes, "Find", (code) => ask("order", { name, codes: [code] }));
      },
      search: () => {
        const input = h("input", { type: "search", value: query, dir: "auto" });
        return option("Rows that say", input, "Search", (text) => ask("order", { name, text }));
      },
      audit: () => {
        const input = h("input", { type: "number", min: 1, max: 5000, value: 100, required: "" });
        return option("More rows to draw", input, "Draw", (rows) => ask("draw", { amount: +rows }));
      },
    };
    const onchange = (event) => {
      ask("suggestions", { on: event.target.checked });
      event.target.checked = hasSuggestions; // until the answer says otherwise
    };
    const box = Object.assign(h("input", { type: "checkbox", onchange }), { checked: hasSuggestions });
    const maySuggest = ["learn", "spoken", "rare", "search", "flagged"].includes(name);
    return [options[name]?.(), maySuggest && h("label.check", box, "Show suggestions")];
  }

  drawPlace(place, matches) {
    if (!place) return [];
    const [conversation, turn, reason, isFlagged] = place;
    const why = REASONS[reason] ?? (typeof matches === "number" && `One of ${counted(matches, "row")} found`);
    return [h("b", h("bdi", conversation)), h("span", turn), isFlagged && h("b.flag", "Flagged"), h("span.why", why)];
  }

  drawRow(card, pieces, whyNone, picked) {
    if (!card) return h("p.empty", whyNone);
    const choose = (codes) => this.page.clicked(() => this.give(codes));
    const hint = picked && ["Several codes: ", chips(picked), h("span.faint", "Keys add and remove. Enter saves.")];
    return [
      turnLine(card.turn, pieces),
      card.earlier && h("p.hint.earlier", `Coded earlier as ${card.earlier}`),
      card.coders.length
        ? h("div.coders", coderColumns(card.coders, this.page.scheme, choose))
        : h("p.hint", suggestionLine(card, picked?.length)),
      card.reason === "disputed" && h("p.hint.faint", "To keep the code that it has, give it that code again."),
      hint && h("p.hint", hint),
    ];
  }

  drawSimilar(isWanted, hasSuggestion, similar) {
    if (!isWanted) return [];
    if (!hasSuggestion) return h("p.faint", "This row has no suggestion to explain.");
    if (!similar) return h("p.faint", "Working out why…");
    const lead = similar.length ? " Your most similar rows:" : "";
    return [h("p.faint", `The marked words speak most for the suggestion.${lead}`), similar.map((t) => turnLine(t))];
  }

  drawCodes(_scheme, matches) {
    const all = this.page.scheme.codes;
    const codes = matches?.map((name) => all.find((code) => code.name === name)) ?? all;
    if (!codes.length) return h("p.faint", matches ? "No code matches." : "There are no codes yet. Add them under Codebook.");
    return codes.map(({ name, key: own, definition, examples }) =>
      h(
        "button.code",
        { type: "button", value: name, "aria-keyshortcuts": own || undefined, onclick: this.page.clicked(() => this.choose(name)) },
        own ? key(own) : h("span"),
        h(
          "span",
          h("b", h("bdi", name)),
          definition && h("span.definition", { dir: "auto" }, ` ${definition}`),
          examples.length > 0 && h("span.examples", { dir: "auto" }, examples.slice(0, 3).map((text) => `“${text}”`).join("  ")),
        ),
      ),
    );
  }

  /** The buttons stay as they are from row to row, so that the list keeps its place. */
  markCodes(chosen, suggested, highlighted) {
    for (const button of this.codes.element.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", chosen.includes(button.value));
      button.classList.toggle("suggested", suggested.includes(button.value));
      button.classList.toggle("highlighted", button.value === highlighted);
      if (button.value === highlighted) button.scrollIntoView({ block: "nearest" });
    }
  }

  drawCommands(commands) {
    const shown = { ArrowRight: "→", ArrowLeft: "←", "Control+Z": /Mac/.test(navigator.platform) ? "⌘Z" : "Ctrl Z" };
    return commands.map(([name, text, canBeDone, isOn]) => {
      const button = this.page.button([key(shown[name] ?? name), text], isOn, () => this.press(name));
      button.setAttribute("aria-keyshortcuts", name === "+" ? "Plus" : name);
      button.setAttribute("aria-disabled", !canBeDone);
      return button;
    });
  }
}

// ---------------------------------------------------------------- The panel of codes

class SchemePanel {
  editing = null; // the name of the code in the form, or null for a new one

  constructor(page) {
    this.page = page;
    this.list = part(h("div.list", { role: "group", "aria-label": "Code to change" }), (...data) => this.drawList(...data));
    this.editor = part(h("div.editor"), () => this.drawEditor());
    this.element = h("div.editing", this.list.element, this.editor.element);
  }

  edit(name) {
    this.editing = name;
    this.draw();
    this.editor.element.querySelector("input").focus();
  }

  draw() {
    const { scheme, view } = this.page;
    if (!scheme.codes.some((code) => code.name === this.editing)) this.editing = null;
    this.list(scheme.serial, this.editing, view.progress.counts);
    this.editor(this.editing, scheme.codes);
  }

  drawList(_scheme, editing, counts) {
    const button = (name, content) => h("button", { type: "button", "aria-pressed": name === editing, onclick: () => this.edit(name) }, content);
    const codes = this.page.scheme.codes.map(({ name }, place) => button(name, [h("bdi", name), h("span.count", number(counts[place]))]));
    return [codes, button(null, "Add a code")];
  }

  drawEditor() {
    const { scheme, ask } = this.page;
    const code = scheme.codes.find(({ name }) => name === this.editing);
    const codes = code ? [code.name] : [];
    const name = h("input", { type: "text", required: "", maxlength: 100, dir: "auto", value: code?.name ?? "" });
    const definition = h("textarea", { rows: 3, dir: "auto" }, code?.definition);
    const examples = h("textarea", { rows: 4, dir: "auto" }, code?.examples.join("\n"));
    const save = () => ask("describe", { codes, name: name.value, text: definition.value, examples: examples.value.split("\n") });
    const others = choice([["", "Choose a code"], ...scheme.codes.filter((other) => other !== code).map((other) => [other.name, other.name])]);
    others.required = true;
    return [
      form(
        "stacked",
        save,
        h("h3", code ? ["Change ", h("bdi", code.name)] : "Add a code"),
        field("Name", name),
        field("Definition", definition),
        field("Examples, one on each line", examples),
        h("button.primary", code ? "Save" : "Add"),
      ),
      code && form("inline", () => ask("merge", { codes, name: others.value }), field("Or merge it into", others), h("button", "Merge")),
      h("p.faint", "Changes go into the study file, and the rows that are coded follow them. Ctrl Z takes one back."),
    ];
  }
}

// ---------------------------------------------------------------- The panel of progress

function kappaCells(kappa) {
  if (!kappa) return [h("td.faint", "None yet"), h("td.plot")];
  const { value, low, high, verdict } = kappa;
  const at = (value) => `${100 * Math.max(value, 0)}%`;
  const [interval, point] = [h("i.interval"), h("i.point")];
  Object.assign(interval.style, { left: at(low), right: `calc(100% - ${at(high)})` });
  point.style.left = at(value);
  const figure = (value) => value.toFixed(2).replace("-", "−");
  return [
    h("td", h("b", figure(value)), ` (${figure(low)} to ${figure(high)}) `, h("span.faint", verdict)),
    h("td.plot", h("div.track", { "aria-hidden": "true" }, interval, point)),
  ];
}

class ProgressPanel {
  reportAddress = null;

  constructor(page) {
    this.page = page;
    this.advice = part(h("div.advice"), (advice) => this.drawAdvice(advice));
    this.table = part(h("div.kappas"), (progress) => this.drawTable(progress));
    this.runButton = part(h("span"), (state) => this.drawRunButton(state));
    this.runStep = part(h("span.step"), (...data) => this.drawStep(...data));
    const log = { tabindex: 0, role: "log", "aria-label": "What the run has done" };
    this.runLines = part(h("pre", log), (lines) => lines.join("\n"));
    this.report = h("div.report");
    const run = h("div.run", h("p", this.runButton.element, this.runStep.element), this.runLines.element);
    this.element = h("div.progress", this.advice.element, this.table.element, run, this.report);
  }

  draw() {
    const { progress, run } = this.page.view;
    this.advice(progress.advice);
    this.table(progress, this.page.scheme.serial);
    this.runButton(run?.state);
    this.runStep(run?.state, run?.step, run?.share);
    if (this.runLines(run?.lines ?? [])) this.runLines.element.scrollTop = this.runLines.element.scrollHeight;
    this.runLines.element.hidden = !run?.lines.length;
    if (run?.state === "finished" && this.runState !== "finished") this.page.ask("report");
    if (run?.state === "running") this.showReport(null);
    this.runState = run?.state;
  }

  drawAdvice({ text, go, code }) {
    const { ask, button, panels } = this.page;
    const follow = () => {
      if (go !== "codes") return ask("order", { name: go, codes: [code] });
      panels.codes.editing = code || null;
      ask("panel", { name: "codes" });
    };
    return h("p", h("b", "Next: "), text, " ", go !== "run" && button("Go there", undefined, follow));
  }

  drawTable({ counts, blind_counts, kappas, overall, coded, blind, is_checking }) {
    const line = (name, figures, kappa) => h("tr", h("th", { scope: "row" }, name), figures.map((rows) => h("td.figure", number(rows))), kappaCells(kappa));
    const heading = (text, className) => h(`th.${className}`, { scope: "col" }, text);
    const scale = h("div.scale", { "aria-hidden": "true" }, h("span", "0"), h("span", "0.6"), h("span", "1"));
    const headings = [["Code", "name"], ["Coded", "figure"], ["Blind", "figure"], ["Kappa and 95% interval", "name"], [scale, "plot"]];
    const lines = this.page.scheme.codes.map(({ name }, place) => line(h("bdi", name), [counts[place], blind_counts[place]], kappas[place]));
    return [
      h("table", h("thead", h("tr", headings.map((each) => heading(...each)))), h("tbody", line("All codes", [coded, blind], overall), lines)),
      h(
        "p.faint",
        is_checking && h("b", "Checking the latest rows… "),
        "Kappa compares the model with codes that were given blind, in conversations, or stretches of a single one, that it did not learn from.",
      ),
    ];
  }

  drawRunButton(state) {
    const on = state !== "running";
    const onclick = this.page.clicked(() => this.page.ask("run", { on }), false);
    return h(on ? "button.primary" : "button", { type: "button", onclick }, on ? "Run the study" : "Stop the run");
  }

  drawStep(state, step, share) {
    if (state === "running") return [h("progress", { "aria-label": "The run’s present step", value: share ?? undefined }), step];
    const lines = { finished: "Finished.", stopped: "Stopped. The next run goes on from there.", failed: "The run failed." };
    return lines[state] ?? h("span.faint", "It trains the model, codes every row, and writes the tables and the report.");
  }

  /** The frame lets the report run no script, and gives it an origin of its own. */
  showReport(report) {
    if (this.reportAddress) URL.revokeObjectURL(this.reportAddress);
    this.reportAddress = report && URL.createObjectURL(new Blob([report.html], { type: "text/html" }));
    const frame = report && h("iframe", { title: "The report", sandbox: "allow-downloads", src: this.reportAddress });
    fill(this.report, report && h("p.faint", `The report is saved as ${report.path}`), frame);
    if (report) this.report.scrollIntoView({ block: "start" });
  }
}

// ---------------------------------------------------------------- The page

const PANELS = { code: "Coding", progress: "Progress", codes: "Codebook" };
const TICK = 250; // ms
const IDLE_TICKS = 6; // between pings, when nothing is awaited

class Page {
  view = null;
  scheme = null;
  notice = "";
  ticks = 0;

  constructor(model) {
    this.connection = new Connection(model, (view, action) => this.receive(view, action));
    this.panels = { code: new CodingPanel(this), progress: new ProgressPanel(this), codes: new SchemePanel(this) };
    this.header = part(h("header"), (...data) => this.drawHeader(...data));
    this.alarm = part(h("div.alarm", { role: "alert" }), (text) => text);
    this.notices = part(h("div.notice", { role: "status" }), (text) => text);
    this.footer = part(h("footer"), (...lines) => lines.map((line) => line && h("span", line)));
    this.body = h("div.body", h("p.empty", "Opening…"));

    // JupyterLab and MathJax are told to leave the keys and the dollar signs alone.
    const attributes = { tabindex: 0, role: "application", "aria-label": "Coding screen", "data-lm-suppress-shortcuts": "true" };
    const parts = [this.header.element, this.alarm.element, this.body, this.notices.element, this.footer.element];
    this.root = h("div.dpmask.tex2jax_ignore.mathjax_ignore", attributes, parts, h("div.unfocused", "Click here, or tab to it, to use the keys."));
    this.root.addEventListener("keydown", (event) => this.keyDown(event));
    this.root.addEventListener("focusin", (event) => this.root.contains(event.relatedTarget) || this.refresh());

    this.timer = setInterval(() => this.tick(), TICK);
    this.refresh();
  }

  stop() {
    clearInterval(this.timer);
    this.connection.stop();
    this.panels.progress.showReport(null);
  }

  // Asking

  get takesKeys() {
    return Boolean(this.view) && !this.connection.isLost && !this.connection.isMoving;
  }

  isWaitingFor(action) {
    return this.connection.unanswered.some((request) => request.action === action);
  }

  /** A ping goes ahead of a slow action. Its answer comes at once, which tells long work from a lost connection. */
  send(action, fields = {}) {
    if (SLOW.has(action) && this.view) this.send("ping"); // but the first view comes from a fresh reading
    this.connection.send(action, { card: this.view?.serial, scheme: this.scheme?.serial, ...fields });
  }

  ask = (action, fields) => {
    if (this.takesKeys) this.send(action, fields);
  };

  refresh() {
    if (!this.connection.isLost && !this.isWaitingFor("refresh")) this.send("refresh");
  }

  /** Ask again and again, for news of the model, and so as to notice a connection that has gone quiet. */
  tick() {
    const { view, connection } = this;
    const isAwaiting = view?.model.is_behind || view?.run?.state === "running";
    const isInUse = !document.hidden && (this.root.contains(document.activeElement) || isAwaiting);
    const isEager = isAwaiting || view?.order?.is_looking || view?.progress?.is_checking || this.awaitsSuggestion;
    const isDue = ++this.ticks >= (isEager && !connection.isLost ? 1 : IDLE_TICKS);
    if (isDue && !connection.isClosed && (connection.isLost || (isInUse && !connection.unanswered.length))) {
      this.ticks = 0;
      this.send("ping");
    }
    this.drawAlarm();
  }

  get awaitsSuggestion() {
    const { card, suggestions, wants_reasons, reasons } = this.view ?? {};
    if (!card || !suggestions) return false;
    return card.suggestion ? wants_reasons && !reasons : ["", "found", "suggested"].includes(card.reason) && !card.turn.codes.length;
  }

  receive(view, action) {
    if (view) {
      const isNewCard = view.serial !== this.view?.serial;
      if (view.scheme && !this.scheme) this.panels.code.alwaysSeveral.checked = Boolean(view.scheme.several);
      this.scheme = view.scheme ?? this.scheme;
      this.view = view;
      if (view.notice || !["ping", "refresh"].includes(action)) this.notice = view.notice;
      if (isNewCard) this.panels.code.startRow();
      if (view.report) this.panels.progress.showReport(view.report);
      this.draw();
    }
    this.drawAlarm();
  }

  // Keys and clicks

  takeKeys = () => this.root.focus({ preventScroll: true });

  keyDown(event) {
    event.stopPropagation();
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (event.key === "Escape" && event.target !== this.root) return this.takeKeys();
    if (!this.view || isTyping) return;
    const isActivating = ["Enter", " "].includes(event.key);
    const countsOnce = isActivating || event.key.length === 1 || ["ArrowRight", "Delete"].includes(event.key);
    if (event.repeat && countsOnce) return event.preventDefault(); // however long it is held down
    if (isActivating && event.target !== this.root) return; // which is for the button that has the focus

    const isAltGraph = event.getModifierState("AltGraph"); // with which many keyboards type # and /
    const isCommand = (event.ctrlKey || event.metaKey) && !isAltGraph;
    const isUndo = isCommand && !event.shiftKey && event.key.toLowerCase() === "z";
    if ((isCommand && !isUndo) || (event.altKey && event.key.length > 1)) return;

    const isCoding = (this.view.panel ?? "code") === "code";
    if (isUndo && !isCoding) return this.ask("undo");
    if (isCoding && this.panels.code.press(isUndo ? "Control+Z" : event.key)) event.preventDefault();
  }

  /** A handler that ignores the second click of a double click, and gives the keys back to the row. */
  clicked(action, givesKeysBack = true) {
    return (event) => {
      if (event.detail > 1) return this.takeKeys();
      if (givesKeysBack) this.takeKeys();
      action();
    };
  }

  button = (content, isOn, action) =>
    h("button", { type: "button", "aria-pressed": isOn ?? undefined, onclick: this.clicked(action) }, content);

  // Drawing

  draw() {
    const { view, scheme } = this;
    const panel = this.panels[view.panel ?? "code"];
    if (this.body.firstChild !== panel.element) {
      if (this.body.contains(document.activeElement)) this.takeKeys();
      fill(this.body, panel.element);
    }
    this.header(scheme.title, view.panel, view.progress?.may_stop);
    panel.draw();
    this.notices(this.notice);
    const { coded, blind, uncoded } = view.progress ?? {};
    const count = view.progress && `${counted(coded, "row")} coded, ${number(blind)} of them blind. ${number(uncoded)} uncoded.`;
    this.footer(count, view.model.line, view.model.notice);
  }

  drawHeader(title, shown, mayStop) {
    const tab = ([name, text]) =>
      this.button([text, name === "progress" && mayStop && h("span.count", "ready to run")], name === shown, () => this.ask("panel", { name }));
    return [h("h2", title), shown && h("nav", { "aria-label": "Panels" }, Object.entries(PANELS).map(tab))];
  }

  drawAlarm() {
    const { isLost, isClosed, isMoving, waited } = this.connection;
    const lastKey = isMoving || this.isWaitingFor("note") ? " Your last key may not have been saved. All before it was." : " All that you coded is saved.";
    const advice = isClosed ? " Open the screen again to go on." : " It goes on by itself if the answer comes. Is the kernel busy, or stopped?";
    const working = waited > 1000 && SLOW.has(this.connection.unanswered[0].action) && "Working…";
    this.alarm(isLost ? `The connection is lost, so no keys are taken.${lastKey}${advice}` : working);
    this.root.classList.toggle("lost", isLost);
  }
}

export default {
  render({ model, el }) {
    const page = new Page(model);
    el.append(page.root);
    return () => page.stop();
  },
};
