"""Workbooks, zips and Parquet files, as the bytes that other programs save."""

import io
from datetime import datetime
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import xlwt
from odf import opendocument, style, table, text

SHEET = "xl/worksheets/sheet1.xml"


def rows_of(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return [list(frame.columns), *map(list, cells.itertuples(index=False))]


def workbook(*sheets, hidden=(), merged=(), cells=None):
    """Each sheet is a list of rows. `merged` and `cells`, by address, go on the first."""
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet{number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for span in merged:
        book["Sheet1"].merge_cells(span)
    for address, value in (cells or {}).items():
        book["Sheet1"][address] = value
    book.save(stream)
    return stream.getvalue()


def xls(*sheets, hidden=(), merged=(), cells=None):
    """`merged` has each span's first and last row and column, and `cells` is by row and column."""
    book, stream = xlwt.Workbook(), io.BytesIO()
    dated = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for number, rows in enumerate(sheets, 1):
        sheet = book.add_sheet(f"Sheet{number}", cell_overwrite_ok=True)
        sheet.visibility = int(number in hidden)
        placed = {(at, to): cell for at, row in enumerate(rows) for to, cell in enumerate(row)}
        for (at, to), cell in (placed | (cells or {} if number == 1 else {})).items():
            if cell == "#DIV/0!":
                sheet.row(at).set_cell_error(to, cell)
            elif cell is not None:
                sheet.write(at, to, cell, *[dated] * isinstance(cell, datetime))
    for span in merged:
        book.get_sheet(0).merge(*span)
    book.save(stream)
    return stream.getvalue()


def ods(*sheets, hidden=()):
    """A cell may be a dict of its attributes, and of the text that is `shown`."""
    book, stream = opendocument.OpenDocumentSpreadsheet(), io.BytesIO()
    book.automaticstyles.addElement(unseen := style.Style(name="unseen", family="table"))
    unseen.addElement(style.TableProperties(display="false"))
    for number, rows in enumerate(sheets, 1):
        styled = {"stylename": "unseen"} if number in hidden else {}
        book.spreadsheet.addElement(sheet := table.Table(name=f"Sheet{number}", **styled))
        for row in rows:
            sheet.addElement(line := table.TableRow())
            for about in map(_ods_cell, row):
                shown = about.pop("shown", None)
                line.addElement(cell := table.TableCell(**about))
                if shown is not None:
                    cell.addElement(text.P(text=shown))
    book.save(stream)
    return stream.getvalue()


def _ods_cell(cell):
    if cell is None or isinstance(cell, dict):
        return dict(cell or {})
    if cell == "#DIV/0!":
        return {"formula": "of:=1/0", "valuetype": "string", "stringvalue": "", "shown": cell}
    if isinstance(cell, bool):
        return {"valuetype": "boolean", "booleanvalue": str(cell).lower()}
    if isinstance(cell, datetime):
        return {"valuetype": "date", "datevalue": cell.date().isoformat()}
    if isinstance(cell, str):
        return {"valuetype": "string", "shown": cell}
    return {"valuetype": "float", "value": cell}


def zipped(files, method=ZIP_DEFLATED):
    with ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def edited(content, change, part=SHEET):
    """A workbook with `change` applied to the bytes of one of its parts."""
    stream = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(stream, "w", ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return stream.getvalue()


def parquet(frame, **options):
    return frame.to_parquet(**{"index": False} | options)


def with_shared_text(text, rows):
    """A workbook of y and x, in which every x is one text, stored once as Excel stores it."""
    stream = io.BytesIO(workbook([["y", "x"], *[[0, 7]] * rows]))
    with ZipFile(stream, "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{text}</t></si></sst>")
    return edited(stream.getvalue(), lambda xml: xml.replace(b'"n"><v>7<', b'"s"><v>0<'))
