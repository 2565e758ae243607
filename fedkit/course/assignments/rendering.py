"""Students' Markdown, formulas and outputs as HTML that runs nothing and loads nothing."""

import base64
import html
import re
from collections.abc import Sequence
from urllib.parse import unquote

import nh3
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from fedkit.course.assignments.notebooks import Cell, Output

_MOST_CHARACTERS, _LONGEST_FORMULA = 50_000, 2_000
_PROSE = "b blockquote br code del div em h1 h2 h3 h4 h5 h6 hr i img li ol p pre s span strong sub sup u ul"
_TABLES = "caption table tbody td tfoot th thead tr"
_MATHML = (
    "math menclose mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt mstyle msub msubsup msup mtable mtd "
    "mtext mtr munder munderover"
)
_ATTRIBUTES = {
    "img": {"src", "alt"},
    "ol": {"start"},
    "*": {"accent", "colspan", "display", "displaystyle", "linethickness", "mathvariant", "rowspan", "stretchy"},
}
_TAG = re.compile(rf"</?({'|'.join(f'{_PROSE} {_TABLES} {_MATHML}'.split())})(\s+[\w-]+=.*)?\s*/?>", re.I | re.S)
_PICTURE = re.compile(r"data:image/(png|jpeg|gif|svg\+xml);base64,[\w+/=\s]*")
_BRACKETED = re.compile(r"\\\\?\((.{1,500}?)\\\\?\)|\\\\?\[(?![\d.]+[a-z]{2}\])(.{1,500}?)\\\\?\]", re.S)


def markdown(text: str, attachments: Sequence[Output] = ()) -> Markup:
    if len(text) > _MOST_CHARACTERS:
        return Markup("<pre>{}</pre>").format(text)
    text = _BRACKETED.sub(lambda match: f"${match[1]}$" if match[1] else f"$${match[2]}$$", text)
    return _inert(_MARKDOWN.render(text), attachments)


def cell_text(cell: Cell) -> Markup:
    return (
        markdown(cell.source, cell.outputs) if cell.kind == "markdown" else Markup("<pre>{}</pre>").format(cell.source)
    )


def cell_outputs(cell: Cell) -> Markup:
    return Markup().join(_output(output) for output in cell.outputs if not output.name)


def _output(output: Output) -> Markup:
    if output.type.startswith("image/"):
        return _inert(f'<img alt="A figure" src="{html.escape(_address(output))}">')
    if output.type == "text/plain":
        return Markup("<pre><samp>{}</samp></pre>").format(output.content)
    return _inert(output.content[:_MOST_CHARACTERS]) if output.type == "text/html" else markdown(output.content)


def _address(picture: Output) -> str:
    """A browser runs no script in a picture, and loads nothing for it, even if it is SVG."""
    content = picture.content
    if picture.type == "image/svg+xml":
        content = base64.b64encode(content.encode(errors="replace")).decode()
    return f"data:{picture.type};base64,{content}"


def _inert(page: str, attachments: Sequence[Output] = ()) -> Markup:
    pasted = {f"attachment:{picture.name}": _address(picture) for picture in attachments}

    def keep(tag: str, attribute: str, value: str) -> str | None:
        if attribute != "src":
            return value
        value = pasted.pop(unquote(value), value)  # Once, or a short text could repeat a picture without end.
        return value if _PICTURE.fullmatch(value) else None

    tags, page = set(f"{_PROSE} {_TABLES} {_MATHML}".split()), page.encode(errors="replace").decode()
    return Markup(nh3.clean(page, tags, None, _ATTRIBUTES, keep, url_schemes={"data", "attachment"}))


def _tag_or_text(text: str) -> str:
    """Markdown takes the middle of "a<b and b>c" for a tag, and the marker would never see it."""
    return text if _TAG.fullmatch(text) else html.escape(text)


def _formula(latex: str, options: dict[str, object] | None = None) -> str:
    try:
        if len(latex) <= _LONGEST_FORMULA and not re.search(r"\\(def|(re)?new)(?!line)", latex):  # Macros can explode.
            latex = re.sub(r"\\(begin|end)\{equation\*?\}", "", latex).replace("{aligned}", "{align*}")
            return convert(latex, display="block" if options is None or options["display_mode"] else "inline")
    except Exception:  # It has an error of its own for each kind of slip.
        pass
    return f"<code>{html.escape(latex)}</code>"


_MARKDOWN = (
    MarkdownIt("commonmark")
    .enable(["table", "strikethrough"])
    .use(dollarmath_plugin, double_inline=True, allow_labels=False, renderer=_formula)
    .use(amsmath_plugin, renderer=_formula)
)
_MARKDOWN.add_render_rule("html_inline", lambda _, tokens, position, *rest: _tag_or_text(tokens[position].content))
