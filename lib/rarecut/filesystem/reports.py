"""Where a report may be written."""

from rarecut.errors import RarecutError, option
from rarecut.filesystem import files


def check_report(uri: str | None) -> None:
    """Find a bad path now, and not after the work."""
    if uri is None:
        return
    if not uri.lower().endswith((".html", ".htm")) or (files.exists(uri) and not files.is_file(uri)):
        raise RarecutError(f"{option('report', uri)} does not name an HTML file. Give one such as report.html.")
    files.write_bytes(f"{uri}.trial", b"")
    files.remove(f"{uri}.trial")
