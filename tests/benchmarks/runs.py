import json


def write_workload(folder, cases):
    rows = (
        {"id": "case", "messages": [{"role": "user", "content": message}], "schema": schema, "expected": 7}
        for message, schema in cases
    )
    (folder / "small.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "small.jsonl")


def printed_rows(capsys):
    """Those of the last table."""
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    rule = max(index for index, line in enumerate(lines) if line.startswith("|-"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[rule - 1 :])
    return [dict(zip(header, row, strict=True)) for row in rows]
