"""`python main.py ARGS` is the same program as the installed `ermas ARGS`."""

from ermas.cli import main

if __name__ == "__main__":
    main()
