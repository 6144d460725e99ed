"""The `riconv` command, for where pip's scripts are not on the path."""

from riconv_ext.commands import main

if __name__ == "__main__":
    main()
