"""A hook for MkDocs. The site has the repository's layout, so that links work in both."""

from __future__ import annotations

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PATTERNS = ("*.md", "LICENSE", "docs/**/*.*", "examples/**/*.py", "examples/plans/*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, and ours by their paths from the root."""
    ours = sorted(path.relative_to(ROOT) for pattern in PATTERNS for path in ROOT.glob(pattern))
    theme = [file for file in files if file.src_dir != config.docs_dir]
    where = str(ROOT), config.site_dir, config.use_directory_urls
    return Files([*theme, *(File(path.as_posix(), *where) for path in ours)])
