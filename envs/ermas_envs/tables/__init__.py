"""Tables as people and spreadsheets save them.

`table.TableFile` is the reader. Import it where a file is read, since it loads pandas.
"""

WORKBOOKS = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd", ".ods": "odfpy"}
"""Each suffix, and the package that pandas needs for it."""
TYPED_SUFFIXES = (*WORKBOOKS, ".parquet", ".dta")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".bz2", ".xz", ".zip", ".zst")
MOST_NAMES = 20
"""A message lists no more of a table's columns."""
