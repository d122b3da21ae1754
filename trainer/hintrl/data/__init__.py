"""Problems, from the files that hold them."""
