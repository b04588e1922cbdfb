"""A change to a code alters that much of the study file, however the file is laid out."""

import pytest

import dpmask_nb as dp
from dpmask_nb.data.definitions import Description
from dpmask_nb.studies.editing import change_code, merge_code
from dpmask_nb.studies.file import StudyFile
from dpmask_nb.studies.schemes import codebook_of

BLOCK = """\
version: 1  # as written
transcripts: day.csv
schemes:
    acts:
        missing:
        - null  # as R writes it
        codes:
            # the old ones
            ask:
                definition: |
                    A question

            tell:  # to be defined

# Who codes
coders: {Ana: , Ben: }
"""
LAYOUTS = {
    "block": BLOCK,
    "windows": "\ufeff" + BLOCK.replace("\n", "\r\n"),
    "flow": "transcripts: day.csv  # día\nschemes: {acts: {codes: {ask: {definition: A question}, tell: }}}",
    "json": '{"transcripts": "day.csv", "schemes": {"acts": {"codes": {"ask": {"definition": "?"}, "tell": {}}}}}',
}


def study_with(folder, content):
    (folder / "day.csv").write_text("Speaker,Text\nT,Why?", encoding="utf-8")
    (folder / "study.yaml").write_bytes(content.encode())
    return lambda: (file := StudyFile.read(folder), "acts", codebook_of(file, "acts").codes)


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_changes_leave_the_rest_of_the_file_as_it_was(tmp_path, content):
    now = study_with(tmp_path, content)
    change_code(*now(), None, "yes: no", Description("# não", ("a, b", "{c}")))
    change_code(*now(), "ask", "probe", Description("Asks why"))
    change_code(*now(), "probe", "ask", Description("Asks why"))
    merge_code(*now()[:2], "tell", "ask")

    descriptions = codebook_of(*now()[:2]).descriptions
    assert descriptions == {"ask": ("Asks why", ()), "yes: no": ("# não", ("a, b", "{c}"))}
    assert now()[0].keys.schemes["acts"].renamed == {"probe": "ask", "tell": "ask"}
    written = (tmp_path / "study.yaml").read_bytes().decode()
    assert all(f"#{line.partition('#')[2]}" in written for line in content.splitlines() if "#" in line)
    assert written.count("\r") == written.count("\r\n") == (written.count("\n") if "\r" in content else 0)
    assert "coders" not in content or "# Who codes\ncoders: {Ana: , Ben: }" in written.replace("\r", "")


@pytest.mark.parametrize(
    "schemes", ["\n  acts:\n  other:", " {acts: , other: }", "\n  acts: {}", "\n  acts: {model: }"]
)
def test_a_scheme_with_nothing_in_it_gets_its_first_code(tmp_path, schemes):
    now = study_with(tmp_path, f"transcripts: day.csv\nschemes:{schemes}\n")
    change_code(*now(), None, "ask", Description())
    assert now()[2] == ["ask"]


@pytest.mark.parametrize("names", [("acts", "two"), ("two", "acts")])
def test_a_scheme_that_shares_its_keys_with_another_is_left_alone(tmp_path, names):
    content = "transcripts: day.csv\nschemes:\n  {}: &same\n    model: svm\n  {}: *same\n".format(*names)
    now = study_with(tmp_path, content)
    with pytest.raises(dp.InputError, match="Change the code there"):
        change_code(*now(), None, "ask", Description())
    assert (tmp_path / "study.yaml").read_text("utf-8") == content
