"""Sphinx's settings for the site."""

import tensorplay

project = "TensorPlay"
release = tensorplay.__version__
extensions = ["myst_parser"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = html_copy_source = False

# Headings get the anchors that they have on a code host, so that one link works in both places.
myst_heading_anchors = 4
# Typeset dashes, but leave quotes straight, since those in docstrings are Python's.
smartquotes_action = "D"
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 100
# Sphinx tries to link each word of an annotation, and warns if several attributes have that name.
suppress_warnings = ["ref.python"]
