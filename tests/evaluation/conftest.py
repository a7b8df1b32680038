from support.pictures import plots_are_not_rendered  # noqa: F401
