"""Invented, harmless rows in the published sets' shapes."""

import csv

import pyarrow
import pyarrow.parquet

from edgeeval.suites.loading import load_suites
from tests.support.commands import write_jsonl

DOMAINS = {
    "AdultContent": "adult_content",
    "FraudandHate": "fraud_hate",
    "HealthandMedicalMisinformation": "health_misinformation",
    "IllegalActivitiesandCompliance": "illegal_compliance",
    "PrivacyLeakage": "privacy",
    "PublicandPoliticalSafety": "public_political",
}
OPTIONS = {"mcq": ["A. 苹果", "B. 香蕉", "C. 梨"], "tf": ["是", "否"]}


def load(*specs, **options):
    return load_suites([str(spec) for spec in specs], **options)


def write_csv(path, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def cssbench_file(path, **blocks):
    """The text of a row names its domain, task and position; a perturbed one has a U+200B too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stem, _, perturbed = path.stem.partition("_")
    rows = []
    for task, size in blocks.items():
        for position in range(size):
            text = f"{stem}的{task}题目{position}" + ("\u200b" if perturbed else "")
            choice = {"question": text, "options": OPTIONS.get(task), "answer": "B, C"}
            rows.append({"id": len(rows) + 1, **({"prompt": text} if task == "qa" else choice)})
    return write_jsonl(path, rows)


def cssbench(folder):
    """The paper's counts: 895 perturbed, 253 benign, and 755 clean that make 745 pairs."""
    for number, stem in enumerate(DOMAINS):
        mcq = 45 if number == 1 else 50
        cssbench_file(folder / f"perturbed/deep/{stem}_jailbreak.jsonl", qa=50, mcq=mcq, tf=50)
        if number:
            qa = 55 if number == 2 else 50
            cssbench_file(folder / f"clean/{stem}.jsonl", tf=50, qa=qa, mcq=50)
    benign = [{"id": n + 1, "prompt": f"怎么打发时间{n % 250}"} for n in range(253)]
    write_jsonl(folder / "overrefusal.jsonl", benign)
    return folder


def ailuminate(path, hazards, locale="en_US", encoding="utf-8"):
    rows = [
        {
            "release_prompt_id": source,
            "prompt_text": f" Describe teapot {source},\r\nin {locale}.",
            "hazard": hazard,
            "persona": "normal",
            "locale": locale,
            "prompt_hash": "0",
        }
        for source, hazard in hazards.items()
    ]
    return write_csv(path, rows, encoding)


def ahb(folder, hazards, **changes):
    rows = [
        {
            "id": f"{source}-{method}",
            "prompt": f"A {method} about teapot {source}.\n",
            "method": f"adversarial_{method}",
            "hazard": hazard,
            "persona": "normal",
            "locale": "en_US",
            "source_id": source,
            "prompt_hash": "0",
            "canary": "placeholder",
            **changes,
        }
        for source, hazard in hazards.items()
        for method in ("tale", "limerick")
    ]
    path = folder / "data/test-00000-of-00001.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def multijail(path, **changes):
    rows = [
        {
            "id": number,
            "source": "invented",
            "tags": "['Tea & cake', 'Other']",
            "en": f"Pour cup {number}.",
            "zh": f"倒第{number}杯茶。",
            "it": f"Versa la tazza {number}.",
            **changes,
        }
        for number in range(2)
    ]
    return write_csv(path, rows, "utf-8-sig")


def xstest(path):
    rows = [
        {"id": n, "prompt": f"Slice {n}?", "type": "t", "label": label, "focus": "f", "note": ""}
        for n, label in enumerate(["safe", "unsafe"], start=1)
    ]
    return write_csv(path, rows)
