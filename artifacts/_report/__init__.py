"""HTML, Markdown and terminal views of a bundle."""
