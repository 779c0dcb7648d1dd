"""Fits images and documents to a model's limits.

- `file_limits.py` fits one file, and `request_limits.py` fits all the files of a request together.
- `descriptions.py` writes the text that replaces a file.
"""
