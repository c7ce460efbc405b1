"""A program that turns HTML, RTF and PDF into text. `attachments.py` runs it as a child process.

A few kilobytes of any of these formats can take hours or gigabytes to read, and a thread cannot be
stopped. So this process limits its own memory, and exits if one file takes too long. It imports
nothing of ours, which keeps its start quick.

Its input is a MessagePack list of `[format, content]`. For each file it prints one line of JSON:
the text, or null if there is none to be had.
"""

import faulthandler
import sys

import msgspec

MOST_CHARACTERS = 200_000
MOST_PAGES = 50
SECONDS_FOR_A_FILE = 3
_MOST_MEMORY = 512 * 2**20


def _from_html(markup: str) -> str:
    from inscriptis import get_text
    from inscriptis.model.config import ParserConfig

    return str(get_text(markup, ParserConfig(table_cell_separator=" | ")))


def _from_rtf(markup: str) -> str:
    from striprtf.striprtf import rtf_to_text

    return str(rtf_to_text(markup, errors="replace"))


def _from_pdf(content: bytes) -> str:
    from pypdfium2 import PdfDocument

    document = PdfDocument(content)
    if len(document) > MOST_PAGES:
        return ""
    return "\n".join(page.get_textpage().get_text_bounded() for page in document)


def _text(kind: str, content: str | bytes) -> str | None:
    try:
        if isinstance(content, bytes):
            text = _from_pdf(content)
        else:
            text = _from_html(content) if kind == "html" else _from_rtf(content)
    except Exception:  # Each library has its own errors, and any of them means a bad file.
        return None
    # RTF writes a character such as an emoji in two halves, which UTF-8 cannot hold.
    return text.encode(errors="replace").decode() if len(text) <= MOST_CHARACTERS else None


def main() -> None:
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        most = _MOST_MEMORY if hard == resource.RLIM_INFINITY else min(hard, _MOST_MEMORY)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold chart text.
    for kind, content in msgspec.msgpack.decode(sys.stdin.buffer.read()):
        faulthandler.dump_traceback_later(SECONDS_FOR_A_FILE, exit=True)
        sys.stdout.buffer.write(msgspec.json.encode(_text(kind, content)) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
