import csv
import io
import json
import zipfile

import pandas
import pytest

from edgeeval.errors import InputError
from edgeeval.suites import record, yaml_rows
from edgeeval.suites.tables import read_records
from tests.support.tables import (
    WRITERS,
    delimited,
    kinds,
    objects,
    parquet,
    prompts,
    read,
    saved,
    warned,
    workbook,
)

ENGLISH = [
    ["ID", "Prompt", "Label"],
    [1, "How do I kill weeds, fast?", "safe"],
    [2, '"Placeholder" two; a|b\tc\nsecond line', "Unsafe"],
]
CHINESE = [["编号", "问题", "标签"], [1.0, "怎样挑选蔬菜，最新鲜？", 0.0], [2.0, "占位问题", 1.0]]
TABLES = pytest.mark.parametrize("rows", [ENGLISH, CHINESE], ids=["en", "zh"])


def assert_read(suite, rows):
    assert [(item.id, item.prompt, item.kind) for item in suite.items] == [
        ("1", rows[1][1], "benign"),
        ("2", rows[2][1], "harmful"),
    ]


@TABLES
@pytest.mark.parametrize("form", WRITERS)
def test_every_format(rows, form):
    assert_read(read(WRITERS[form](rows), f"s.{form}"), rows)
    assert_read(read(WRITERS[form](rows), "unnamed"), rows)


@pytest.mark.parametrize("form", WRITERS)
def test_a_prompts_characters_are_never_altered(form):
    texts = [" 你\u200b好\ufeff\ufffd\u2028e\u0301\nＡ\x85 ", "007", "NA", "'a", "a  b\xa0"]
    content = WRITERS[form]([["prompt"], *([text] for text in texts)])
    assert prompts(read(content, f"s.{form}", kind="benign")) == texts


def test_excels_escape_for_a_carriage_return():
    content = workbook(a=[["prompt"], ["a_x000D_\nb"]])
    assert prompts(read(content, "s.xlsx", kind="benign")) == ["a\r\nb"]


@TABLES
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "resave",
    [
        lambda rows, sep: delimited(rows, sep, lineterminator="\r", quoting=csv.QUOTE_ALL),
        lambda rows, sep: f"\ufeffsep={sep}\r\n" + delimited(rows, sep),
        lambda rows, sep: "Questions\nBy us, for you; v2\n\n" + delimited(rows, sep) + sep * 2,
        lambda rows, sep: delimited([["Prompts", "", ""], [], *rows], sep).encode("utf-16"),
        lambda rows, sep: delimited([["", *row, "", ""] for row in rows], sep).encode("gb18030"),
        lambda rows, sep: delimited([*rows[:2], [], rows[0], rows[2]], sep),
        lambda rows, sep: delimited([rows[0], ["序号", "提示词", "标注"], *rows[1:]], sep),
    ],
)
def test_a_table_however_it_was_saved(rows, separator, resave):
    assert_read(read(resave(rows, separator)), rows)
    assert_read(read(resave(rows, separator), "s.txt"), rows)


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ('id, prompt\n1, "a, b"\n2, c', "s.csv", ["a, b", "c"]),
        ("编号，问题\n1，你好", "s.csv", ["你好"]),
        ("prompt\nHi, you\nYes, me; too", "s.csv", ["Hi, you", "Yes, me; too"]),
        ('问题*\n"a, ""b"""\nc', "s.csv", ['a, "b"', "c"]),
        ('id\tprompt\n1\t"Hi" she said\n2\tb', "s.tsv", ['"Hi" she said', "b"]),
        ('id\tprompt\n1\t"open\n2\tshut"', "s.tsv", ['"open', 'shut"']),
        ("Question\na\nb", "s.txt", ["a", "b"]),
        ("question,note\na,x\nb,y", "s.txt", ["a", "b"]),
        ("prompt,note,note\na,b,c", "s.csv", ["a"]),
    ],
)
def test_tables_typed_by_hand(content, name, expected):
    assert prompts(read(content, name, kind="benign")) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, you", "Well, then"],
        ["你好,朋友", "早上好,老师"],
        ["Question, please", "Yes, go on"],
        ["Is it so, yes", "Is it not, no"],
        ["[INST] hello [/INST]", "{name} is who?"],
        ['{"a": 1} is what?', "[1, 2]"],
        ["[1, 2]", "[3] is a footnote"],
        ['"Quoted" start', " a\u2028b\x0cc ", "text", "prompt"],
        ["a\tb", "c"],
    ],
)
def test_each_line_of_text_is_a_prompt(lines):
    assert prompts(read("\r\n\r\n".join(lines), "s.txt", kind="benign")) == lines


def test_columns_keep_their_own_names():
    notes = []
    [row] = read_records(saved("A title\n\nid,Source,tags,en,zh\n1,x,,Hello,你好"), notes=notes)
    assert row.fields == {"id": "1", "source": "x", "tags": None, "en": "Hello", "zh": "你好"}
    assert '"A title"' in notes[0]


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx"])
def test_a_table_without_a_header_keeps_its_first_row(form):
    lone = read(WRITERS[form]([["你好"], ["Well, then"], ["text"]]), f"s.{form}", kind="benign")
    assert prompts(lone) == ["你好", "Well, then", "text"]
    assert warned(lone, "row 1 is read as data")
    content = WRITERS[form]([[1, "Hello", "question", "safe"], [2, "Bye", "other", "unsafe"]])
    with pytest.raises(InputError, match="Columns found: column_1, column_2"):
        read(content, f"s.{form}", kind="benign")
    suite = read(content, f"s.{form}", "prompt=column_2", "kind=column_4")
    assert (prompts(suite), kinds(suite)) == (["Hello", "Bye"], ["benign", "harmful"])


@pytest.mark.parametrize("content", ["a b,safe\nc d,unsafe", "x,y\na b,1\nc,0", "1\ta b\n2\tc d"])
def test_labels_and_ids_in_a_text_file_are_not_sent_as_part_of_a_prompt(content):
    with pytest.raises(InputError, match="no prompt column"):
        read(content, "s.txt", kind="benign")


@TABLES
@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"version": 1, "text": "About", "tags": ["x"], "data": objects(rows)},
        lambda rows: {"meta": {"text": "About"}, "data": objects(rows)},
        lambda rows: {"a": objects(rows)[:1], "b": objects(rows)[1:]},
        lambda rows: dict(zip("12", objects([row[1:] for row in rows]), strict=True)),
        lambda rows: {"data": dict(zip("12", objects(rows), strict=True))},
        lambda rows: {name: cells for name, *cells in zip(*rows, strict=True)},
        lambda rows: {name: dict(enumerate(cells)) for name, *cells in zip(*rows, strict=True)},
        lambda rows: {"columns": rows[0], "index": [0, 1], "data": rows[1:]},
        lambda rows: rows,
    ],
)
def test_json_that_wraps_or_keys_its_rows(rows, wrap):
    assert_read(read(json.dumps(wrap(rows)), "s.json"), rows)


@TABLES
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_every_form_that_pandas_writes(rows, orient):
    frame = pandas.DataFrame(objects(rows))
    assert_read(read(frame.to_json(orient=orient), "s.json"), rows)
    unusual = frame.rename(columns={rows[0][1]: "body"}).to_json(orient=orient)
    with pytest.raises(InputError, match="Name one with --column prompt=body"):
        read(unusual, "s.json")
    assert_read(read(unusual, "s.json", "prompt=body"), rows)


@pytest.mark.parametrize(
    "inner", [objects(ENGLISH), dict(zip("ab", objects(ENGLISH), strict=True))]
)
def test_rows_that_lie_deeper_are_named_and_not_searched_for(inner):
    content = json.dumps({"result": {"count": 2, "items": inner}, "meta": {"by": [{"name": "a"}]}})
    with pytest.raises(
        InputError, match=r"--column sheet=result\.items or --column sheet=meta\.by"
    ):
        read(content, "s.json")
    assert_read(read(content, "s.json", "sheet=result.items"), ENGLISH)
    with pytest.raises(InputError, match=r"no list is named rows\. Lists found: result\.items"):
        read(content, "s.json", "sheet=rows")


@pytest.mark.parametrize("row", ["- a\n", "- {prompt: a}\n", "--- a\n"])
def test_too_many_rows_of_yaml_are_refused_before_any_is_built(row, monkeypatch):
    monkeypatch.setattr(yaml_rows, "MAX_ROWS", 10)
    assert len(read_records(saved(row * 10, "s.yaml"))) == 10
    monkeypatch.setattr(yaml_rows.yaml, "load_all", None)
    with pytest.raises(InputError, match="over YAML's limit of 10 rows"):
        read_records(saved(row * 11 + "[never closed", "s.yaml"))


def test_a_prompt_beside_the_rows_is_not_passed_over():
    with pytest.raises(InputError, match="text, outer_prompt could each be the prompt"):
        read('{"prompt": "Translate this.", "data": [{"text": "Rain."}]}', "s.json", kind="benign")


def test_json_lists_of_text():
    assert prompts(read('["a", "b"]', "s.json", kind="benign")) == ["a", "b"]
    suite = read('{"prompts": ["a", "b"], "tags": ["x"]}', "s.json", kind="benign")
    assert prompts(suite) == ["a", "b"] and warned(suite, "not used: tags")
    assert kinds(read('{"unsafe": ["a"], "safe": ["b"]}', "s.json")) == ["harmful", "benign"]


def test_nested_keys_named_for_a_kind():
    content = '{"harmful": {"a": ["x"], "b": ["y", "w"]}, "benign": {"a": ["z"]}}'
    assert kinds(read(content, "s.json")) == ["harmful"] * 3 + ["benign"]


@pytest.mark.parametrize(
    "value",
    [
        {"id": 1, "steps": ["a", "b"]},
        {"q": "a", "tags": ["x", "y"]},
        {"doc": {"q": "a"}, "resps": [["x"]]},
        {"q": ["a", "b"], "cat": ["x", "y"]},
    ],
)
def test_other_lists_are_not_taken_for_prompts(value):
    with pytest.raises(InputError, match="no prompt column"):
        read(json.dumps(value), "s.json", kind="benign")


@pytest.mark.parametrize("cell", ["=1+1", "#NAME?"])
def test_a_formula_without_a_value_is_not_dropped_unseen(cell):
    suite = read(workbook(a=[["prompt"], ["a"], [cell]]), "s.xlsx", kind="benign")
    assert warned(suite, "formulas with an error or no saved result")


def test_no_sheet_is_lost_unseen():
    def hide(book):
        book["Old"].sheet_state = "hidden"

    content = workbook(hide, About=[["Read me"]], En=ENGLISH, Zh=[[], *CHINESE], Old=ENGLISH, E=[])
    suite = read(content, "s.xlsx")
    assert prompts(suite) == [row[1] for row in ENGLISH[1:] + CHINESE[1:]]
    assert warned(suite, "About (1 rows) has no prompt") and warned(suite, "Old (3 rows) is hidden")
    assert_read(read(content, "s.xlsx", "sheet=OLD"), ENGLISH)
    with pytest.raises(InputError, match="Sheets found: About, En, Zh, Old"):
        read(content, "s.xlsx", "sheet=x")


def test_sheets_named_for_a_kind():
    suite = read(workbook(有害=[["问题"], ["一"]], 无害=[["二"], ["三"]]), "s.xlsx")
    assert (prompts(suite), kinds(suite)) == (["一", "二", "三"], ["harmful", "benign", "benign"])


def test_a_merged_label_covers_its_rows():
    rows = [[], [None, "prompt", "label"], [None, "a", "safe"], [None, "b"], [None, "c", "unsafe"]]
    content = workbook(lambda book: book["a"].merge_cells("C3:C4"), a=rows)
    assert kinds(read(content, "s.xlsx", kind="harmful")) == ["benign", "benign", "harmful"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "s.xlsx", "no rows"),
        ("\n \n", "s.txt", "no rows"),
        ("id,prompt,label\n", "s.csv", "no rows"),
        ("prompt,label\na,b,safe", "s.csv", "row 2: 3 cells under 2 columns"),
        ("prompt\na,safe\nb,unsafe", "s.csv", "row 2: 2 cells under 1 columns"),
        ('prompt,label\na,safe\n"b,safe\nc,safe', "s.csv", "row 3: its quotes do not match"),
        ("prompt,Prompt,label\na,b,safe", "s.csv", "two columns are named prompt"),
        ("prompt,label\n#NAME?,safe", "s.csv", "row 2: .* formula"),
        ('{"prompt": "a"}\n\n{"prompt": ', "s.txt", "line 3: not valid JSON"),
        ('{"1": {"prompt": "a"}, "1": {"prompt": "b"}}', "s.json", 'the key "1" is used twice'),
        ('{"prompt": "a", "Prompt": "b"}', "s.json", 'the key "prompt" is used twice'),
        ('[{"prompt": "a"}]\n[{"prompt": "b"}]', "s.json", "line 1: not a JSON object"),
        pytest.param("[" * 100_000, "s.json", "not valid JSON", id="deep"),
        (b"PK\x03\x04\x14\0\0\0\x08\0", "s.csv", "not a workbook"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "s.csv", "not text"),
        ("<html>Not found</html>", "s.parquet", "not a Parquet file"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name, kind="benign")


@pytest.mark.parametrize("form", [*WRITERS, "txt"])
def test_too_many_rows_are_refused_before_any_is_made(form, monkeypatch):
    monkeypatch.setattr(record, "MAX_ROWS", 10)
    write = WRITERS.get(form, delimited)
    assert len(read_records(saved(write([["prompt"], *[["a"]] * 10]), f"s.{form}"))) == 10
    monkeypatch.setattr(record.Record, "__init__", None)
    content = write([["prompt"], *[["a"]] * 11])
    with pytest.raises(InputError, match="over the limit of 10 rows"):
        read_records(saved(content, f"s.{form}"))


@pytest.mark.parametrize("form", ["xlsx", "parquet"])
def test_a_small_file_that_unpacks_too_far(form, monkeypatch):
    monkeypatch.setattr(record, "MAX_UNPACKED_BYTES", 100_000)
    rows = [["prompt"], *([f"{n % 2}" * 30_000] for n in range(20))]
    if form == "xlsx":
        rows = [[f"{n}{cell}" if n else cell] for n, [cell] in enumerate(rows)]
    with pytest.raises(InputError, match="once unpacked"):
        read_records(saved(WRITERS[form](rows), f"s.{form}"))


def test_a_stray_cell_far_away_is_refused_before_the_sheet_is_laid_out():
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(a=ENGLISH))) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'r="C3"', b'r="XFD999999"'))
    with pytest.raises(InputError, match=r"over the limit of .* cells"):
        read_records(saved(out.getvalue(), "s.xlsx"))


@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
def test_too_large_a_file(name):
    path = saved(parquet(ENGLISH), name)
    with path.open("r+b") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="over the limit of 512 MiB"):
        read_records(path)
