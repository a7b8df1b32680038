from support.pictures import reports_have_few_charts  # noqa: F401
