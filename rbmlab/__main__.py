"""`python -m rbmlab`, which is what torchrun starts."""

from rbmlab.cli.main import main

if __name__ == "__main__":
    main()
