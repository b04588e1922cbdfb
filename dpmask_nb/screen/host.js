// Runs the widget with no notebook: a socket to `dpmask code` stands in for the kernel.
import widget from "./page.js";

const socket = new WebSocket(`ws://${location.host}${location.pathname}socket`);
const listeners = new Map();
const model = {
  send: (request) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(request)),
  on: (event, listener) => listeners.set(event, listener),
  off: (event) => listeners.delete(event),
};

socket.addEventListener("message", ({ data }) => listeners.get("msg:custom")?.(JSON.parse(data)));
socket.addEventListener("close", () => listeners.get("comm:close")?.());

const el = document.querySelector("main");
await new Promise((settled) => ["open", "error"].forEach((event) => socket.addEventListener(event, settled)));
widget.render({ model, el });

// The page has nothing else to take the keys.
const takeKeys = () => document.activeElement === document.body && el.firstChild.focus({ preventScroll: true });
document.addEventListener("focusout", () => setTimeout(takeKeys));
takeKeys();
