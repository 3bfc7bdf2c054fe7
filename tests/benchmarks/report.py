"""Results as a table and as a chart. `medians` maps a figure's name to each system's value."""

from xml.etree import ElementTree

from .measures import FIGURES
from .systems import SYSTEMS


def ratio(name, values):
    """How many times better django_leases is than the best peer: below 1, the peer wins."""
    best = FIGURES[name].best
    peers = [value for system, value in values.items() if SYSTEMS[system].is_peer]
    if not (best and peers and "leases" in values):
        return None
    return values["leases"] / max(peers) if best is max else min(peers) / values["leases"]


def table(medians, systems):
    """In Markdown."""
    rows = [["", *(SYSTEMS[system].title for system in systems), "django_leases vs best peer"]]
    for name, values in medians.items():
        figure, times = FIGURES[name], ratio(name, values)
        cells = [format(values[system], figure.format) if system in values else "-" for system in systems]
        rows.append([figure.title, *cells, f"{times:.2f}x" if times else "-"])
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    lines = ([title.ljust(first), *map(str.rjust, cells, widths, strict=True)] for title, *cells in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(medians):
    """In SVG: a panel of bars for each figure, two abreast."""
    panels = {name: values for name, values in medians.items() if FIGURES[name].best}
    width, label, bar, row = 440, 165, 200, 20
    height = row * (max(map(len, panels.values()), default=0) + 2.5)
    svg = ElementTree.Element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {2 * width} {height * ((len(panels) + 1) // 2)}",
        style="font: 12px sans-serif; fill: #222",
    )

    def add(parent, tag, text=None, **attributes):
        element = ElementTree.SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})
        element.text = text
        return element

    add(svg, "title", "django_leases and its peers under a global limit")
    add(svg, "rect", width="100%", height="100%", fill="white")
    for index, (name, values) in enumerate(panels.items()):
        figure = FIGURES[name]
        panel = add(svg, "g", transform=f"translate({index % 2 * width} {index // 2 * height})")
        title = f"{figure.title} ({'higher' if figure.best is max else 'lower'} is better)"
        add(panel, "text", title, x=10, y=row + 2, style="font-weight: bold")
        for position, (system, value) in enumerate(values.items()):
            y, length = row * (position + 1.6), round(bar * value / max(values.values()), 1)
            colour = "#a8b0b8" if SYSTEMS[system].is_peer else "#1f7a5c"
            add(panel, "text", SYSTEMS[system].title, x=label - 8, y=y + 12, style="text-anchor: end")
            add(panel, "rect", x=label, y=y, width=length, height=row - 5, fill=colour)
            add(panel, "text", format(value, figure.format), x=label + length + 6, y=y + 12)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
