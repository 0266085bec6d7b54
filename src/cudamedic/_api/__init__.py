"""The functions and classes that the package exports. Their names and signatures are promised: add, never change."""
