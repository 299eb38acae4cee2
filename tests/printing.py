"""Tables as other programs print them. Each takes the names and the rows, with cells as text."""


def _padded(names, rows, align=str.rjust):
    widths = [max(map(len, column)) for column in zip(names, *rows, strict=True)]
    aligns = align if isinstance(align, list) else [align] * len(names)
    return [
        [how(cell, width) for how, cell, width in zip(aligns, row, widths, strict=True)]
        for row in (names, *rows)
    ]


def _text(lines):
    return "".join(f"{line}\n" for line in lines)


def _is_number(cell):
    return cell == "NA" or cell.lstrip("-").replace(".", "", 1).isdigit()


def write_table(names, rows, sep=" ", row_names=True):
    def line(cells):
        return sep.join(c if _is_number(c) else '"' + c.replace('"', '\\"') + '"' for c in cells)

    named = (f'"{at}"{sep}' * row_names + line(row) for at, row in enumerate(rows, 1))
    return _text([line(names), *named])


def r_print(names, rows, row_names=None):
    row_names = row_names or [str(at + 1) for at in range(len(rows))]
    named = [[name, *row] for name, row in zip(row_names, rows, strict=False)]
    return _text(
        map(" ".join, _padded(["", *names], named, [str.ljust] + [str.rjust] * len(names)))
    )


def stata_list(names, rows):
    head, *body = ("   ".join(row) for row in _padded(names, rows))
    edge, rule = (f"     {end}{'-' * (len(head) + 2)}{end}" for end in "+|")
    lines = [f". list {' '.join(names)}", "", edge, f"     | {head} |"]
    for at, row in enumerate(body):
        lines += [rule] * (at % 5 == 0) + [f"{at + 1:3}. | {row} |"]
    return _text([*lines, edge])


def proc_print(names, rows, page=20):
    """Names are centered, numbers to the right and text to the left, with a header on each page."""
    names, rows = ["Obs", *names], [[str(at), *row] for at, row in enumerate(rows, 1)]
    numeric = [all(map(_is_number, column[1:])) for column in zip(names, *rows, strict=True)]
    _, *body = _padded(names, rows, [str.rjust if one else str.ljust for one in numeric])
    head, lines = _padded(names, rows, str.center)[0], []
    for at in range(0, max(len(body), 1), page):
        title = "\f" * (at > 0) + f"      The SAS System      09:30 Monday, May 4, 2026  {at + 1}"
        lines += [title, "", "    ".join(head), "", *map("    ".join, body[at : at + page])]
    return _text(line.rstrip(" ") for line in lines)


def sqlite_columns(names, rows):
    head, *body = _padded(names, rows, str.ljust)
    return _text(map("  ".join, [head, ["-" * len(name) for name in head], *body]))


def psql(names, rows):
    head, *body = (f" {' | '.join(row)}".rstrip() for row in _padded(names, rows))
    rule = "+".join("-" * (len(name) + 2) for name in _padded(names, rows)[0])
    return _text([head, rule, *body, f"({len(rows)} rows)", ""])


def mysql(names, rows):
    head, *body = (f"| {' | '.join(row)} |" for row in _padded(names, rows))
    rule = "".join("+" if sign == "|" else "-" for sign in head)
    return _text([rule, head, rule, *body, rule, f"{len(rows)} rows in set (0.00 sec)"])


def box(names, rows):
    lines = mysql(names, rows).splitlines()[:-1]
    return _text(
        line.translate(str.maketrans("+-", "┼─")) if line[0] == "+" else line.replace("|", "│")
        for line in lines
    )


def markdown(names, rows):
    lines = [names, [":--"] * len(names), *([c.replace("|", "\\|") for c in row] for row in rows)]
    return _text(f"|{'|'.join(line)}|" for line in lines)


PRINTERS = {
    "write.table": write_table,
    "write.table without row names": lambda *table: write_table(*table, row_names=False),
    "write.table with tabs": lambda *table: write_table(*table, sep="\t"),
    "write.table with commas": lambda *table: write_table(*table, sep=","),
    "R's print": r_print,
    "Stata's list": stata_list,
    "proc print": proc_print,
    "SQLite's columns": sqlite_columns,
    "psql": psql,
    "MySQL": mysql,
    "a box": box,
    "Markdown": markdown,
}
