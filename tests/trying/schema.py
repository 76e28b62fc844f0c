"""Holds `rowpump schema` equal to the parser, and checks the manual's and the examples' jobs against it.

The parser answers a key or a value that it does not know with those that it does. So each kind of map and each choice
in those jobs is spoiled in turn, and the answers must add up to what the schema has.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import jsonschema
import yaml

ROWPUMP, REPOSITORY = sys.argv[1], Path(sys.argv[2])
NONSENSE = "zzzzzzzzzzzz"
# The parser rewrites it as `children` before it looks at keys.
UNLISTED = {"shape"}
# So that every kind of map is met, whatever the manual shows.
RARE = """
connections: {db: 'sqlite:a.db'}
source: {connection: db, table: a, children: [{table: b, relate: [id]}]}
sets:
  - {rowset: a, mode: flattened, steps: {convert: {a: {type: date}}}, destination: {connection: db, queries: {user: a}}}
  - {rowset: b, destination: {file: b.parquet, parquet: {old_readers: true}}}
  - {source: {file: a.csv, csv: {header: true}}, destination: {file: a/, file_per_row: {name: a, content: b}}}
  - source: {connection: db, table: a, incremental: {column: a}}
    steps: {split: [{output: all}], on_null: error}
    destinations: [{from: split.all, connection: db, table: c, write: append}, {from: split.all, discard: true}]
  - {source: {file: a.csv, cdc: {mode: net, keys: [a], format: sqlserver}}, destination: {discard: true}}
  - source: {file: a.csv, format: csv, on_error: fail, on_truncation: fail}
    steps: {lookup: {source: {file: b.csv}, keys: [a], no_match: keep}, on_error: fail, on_truncation: fail}
    destinations:
      - {file: c/, format: csv, compression: gzip, csv: {quoting: all, line_end: lf, decimal: .}}
      - {file: c.txt, columns: {a: {width: 1}}, csv: {line_end: none}, on_error: fail, on_truncation: fail}
mode: flattened
"""

schema = json.loads(subprocess.check_output([ROWPUMP, "schema"]))
jsonschema.Draft7Validator.check_schema(schema)
validator = jsonschema.Draft7Validator(schema)
# A job has no dates, only text.
yaml.SafeLoader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)


def jobs():
    """Each made whole, if it is only a part of one."""
    texts = [RARE, *(path.read_text() for path in REPOSITORY.glob("examples/*/job.yaml"))]
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        if page.name != "kubernetes.md":  # Its YAML is the chart's.
            texts += re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    for text in texts:
        job = yaml.safe_load(text)
        job = {"steps": job} if isinstance(job, list) else job
        if not {"sets", "source", "sources"} & job.keys():
            job["source"] = {"file": "in.csv"}
        if not {"sets", "destination", "destinations"} & job.keys():
            job["destination"] = {"file": "out.csv"}
        yield job


def maps(value, rule, name=None):
    """Each map whose keys the schema lists, with the name of its definition."""
    if "$ref" in rule:
        name = rule["$ref"].rsplit("/", 1)[1]
        rule = schema["definitions"][name]
    for other in rule.get("anyOf", []) + rule.get("allOf", []):
        yield from maps(value, other)
    if isinstance(value, list) and "items" in rule:
        for item in value:
            yield from maps(item, rule["items"])
    if isinstance(value, dict):
        if "properties" in rule:
            yield name, value
        for key, inner in list(value.items()):
            yield from maps(inner, rule.get("properties", {}).get(key) or rule.get("additionalProperties") or {})


def choices(job, owner, key):
    """What the parser offers when the map has nonsense under this key."""
    before = dict(owner)
    owner[key] = NONSENSE
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    owner.clear()
    owner.update(before)
    report = json.loads(subprocess.run([ROWPUMP, "check", "job.yaml", "--offline", "--json"], capture_output=True).stdout)
    answers = [problem["message"] for problem in report["problems"] if problem["message"].startswith(f"`{NONSENSE}` is not")]
    assert not any("…" in answer for answer in answers), f"too many choices to list: {answers}"
    return {choice for answer in answers for choice in re.findall(r"`([^`]+)`", answer.partition("the choices are")[2])}


wanted = {}
for name, rule in schema["definitions"].items():
    for key, inner in rule.get("properties", {}).items():
        wanted.setdefault((name, NONSENSE), set()).update({key} - UNLISTED)
        for words in (other["enum"] for other in inner.get("anyOf", []) if "enum" in other):
            wanted[name, key] = {word for word in words if isinstance(word, str)}

found, asked = defaultdict(set), set()
for job in jobs():
    validator.validate(job)
    for name, owner in list(maps(job, schema)):
        for key in [NONSENSE, *(key for key in owner if (name, key) in wanted)]:
            if (question := (name, key, frozenset(owner))) not in asked:
                asked.add(question)
                found[name, key] |= choices(job, owner, key)

differences = {place: words ^ found[place] for place, words in wanted.items() if words != found[place]}
assert not differences, f"only the parser or only job/job.schema.json has these: {differences}"
for mistake in [{"sorce": {}}, {"source": {"file": "a", "format": "cvs"}}, {"steps": [{"split": [{"when": "a"}]}]}]:
    assert not validator.is_valid(mistake), mistake
