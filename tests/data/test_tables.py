import zipfile

import openpyxl
import pytest
import xlwt

from monai_psscreen import InputError
from monai_psscreen.data.tables.reading import read_table

ROWS = [{"image": "001", "G": "1"}, {"image": "0709652336e2", "G": "NA"}]


def cells(path, columns=("image", "G"), **options):
    return [row.cells for row in read_table(path, columns, **options).rows]


@pytest.mark.parametrize(
    "text",
    [
        "image,G\n001,1\n0709652336e2,NA",
        "\ufeffimage;G\r\n001;1\r\n0709652336e2;NA\r\n;\r\n",
        "sep=;\nExport, 2024;;\n\n IMAGE ; g ;note\n001 ; 1;a, b\n\n0709652336e2;NA\n",
        'G\tnote\timage\r1\t"two\nlines"\t001\rNA\t5" wide\t0709652336e2\r',
        '"Export; 2024"\n"image";"G";"two\nlines"\n"001";"1"\n"0709652336e2";"NA";"a, b"\n',
        'image, G,,\n"001", "1",,\nimage, G,,\n0709652336e2,NA,,,\n',
    ],
)
def test_text_as_spreadsheets_save_it(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert cells(tmp_path / "a.csv") == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"image,Glaucoma\na,1\n", "no column 'G'.*image, Glaucoma"),
        (b"image,G,g\na,1,0\n", "row 1: two columns are called 'G'"),
        (b"image,note,G\n\na,0,5,1\n", "row 3: 4 cells under 3 headings"),
        (b'image,G,note\na,1,"open\nb,0,\n', "row 2: a quote"),
        (b"image,G\n\xe9,1\n", "encoding: cp1252"),
        (b'image;G\n"a";1\n"b"c;0\n', "row 3: a quote"),
        (b"", "no column"),
    ],
)
def test_an_ambiguous_table_names_the_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        cells(tmp_path / "a.csv", encoding="utf-8")


def test_a_named_encoding_and_a_lone_column(tmp_path):
    (tmp_path / "a.txt").write_text("image\nœil gauche\n", "utf-16")
    assert cells(tmp_path / "a.txt", ["image"], encoding="utf-16") == [{"image": "œil gauche"}]


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["image", "G"])
    book.active.sheet_state = "hidden"
    book.create_sheet("Notes").append(["About this file"])
    sheet = book.create_sheet("Labels")
    for row in ([], [None, "Title"], [None, "image", "G"], [None, 7.0, True], [None, "008"], [], [None, "x", 0.5]):
        sheet.append(row)
    sheet.merge_cells("C4:C5")
    book.active = sheet
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["image", "G"]).rows == [
        (4, {"image": "7", "G": "True"}),
        (5, {"image": "008", "G": "True"}),
        (7, {"image": "x", "G": "0.5"}),
    ]

    book.create_sheet("Old").append(["image", "G"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"Labels, Old all fit.*sheet:"):
        cells(tmp_path / "a.xlsx")
    assert len(cells(tmp_path / "a.xlsx", sheet="labels")) == 3


def test_an_opendocument_workbook(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = [f"<table:table-row>{cell(name)}{cell(label)}</table:table-row>" for name, label in (("image", "G"), "a1")]
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Labels">{"".join(rows)}</table:table>')
    assert cells(tmp_path / "a.ods") == [{"image": "a", "G": "1"}]


def test_a_stray_cell_is_refused_before_its_sheet_is_loaded(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Sparse & wide")):
        sheet.append(["image", "G"])
        sheet.append(["a", 1])
        sheet["XFD1000000"].number_format = "0.0"
    sheet["XFD1000000"] = "x"  # as a rectangle, half a terabyte
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Sparse & wide reaches row 1000000, column 16384"):
        cells(tmp_path / "a.xlsx")
    assert cells(tmp_path / "a.xlsx", sheet="Sheet") == [{"image": "a", "G": "1"}]


def test_legacy_excel(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet1")
    for number, row in enumerate([("image", "G"), ("001", 1.0), ("0709652336e2", "NA")]):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    book.save(tmp_path / "a.XLS")
    assert cells(tmp_path / "a.XLS") == ROWS


@pytest.mark.parametrize(
    "header",
    [
        ",Findings,\n,G,note\nimage,,\n",
        "Export\n,G,Refraction\n,G,dioptre\nimage\n",
        "image,Findings,\n,G,note\n",
        "image,Findings,Findings\nUnnamed: 0_level_1,G,note\n",
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_header_over_several_rows(header, suffix, tmp_path):
    path, text = (tmp_path / "a").with_suffix(suffix), f"{header}001,1,x\n0709652336e2,NA,y\n"
    path.write_text(text)
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in text.splitlines():
            book.active.append(line.split(","))
        book.save(path)
    assert cells(path) == ROWS


@pytest.mark.parametrize("text", ["image,diagnosis\na,G\nb,1\n", ",G\nimage,left\na,1\n"])
def test_neither_data_nor_a_groups_heading_names_a_column(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=r"no column 'G'.*That is row \d, and 'G' stands in row \d"):
        cells(tmp_path / "a.csv")
