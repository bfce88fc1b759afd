"""`python -m pfb_airi` is `pfb-airi`."""

from pfb_airi.cli import main

if __name__ == "__main__":
    main()
