"""`python -m ermas`"""

from ermas.cli import main

main()
