"""The scripts behind the manual's figures. README.md lists them."""
