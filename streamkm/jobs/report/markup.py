"""HTML as a tree, in which text is escaped because it is text."""

from xml.etree.ElementTree import Element

from streamkm.base.wording import printable


def tag(name: str, /, *content: Element | str, **attributes: str) -> Element:
    """`class_` stands for class, and `http_equiv` for http-equiv."""
    spelled = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    element = Element(name, spelled)
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(part)
        else:
            element.text = (element.text or "") + printable(part)
    return element


def number(value: float | None, digits: int = 4) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"
