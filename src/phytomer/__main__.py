"""`python -m phytomer`."""

from phytomer.cli import main

if __name__ == "__main__":
    main()
