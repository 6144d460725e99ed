"""The compiled back ends of riconv_ext, under a name that its source folder cannot hide."""
