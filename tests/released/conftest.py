from support.pictures import plots_are_not_rendered, reports_have_few_charts  # noqa: F401
