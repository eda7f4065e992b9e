"""The figures of a comparison as a table and as a chart."""

from html import escape
from statistics import median

from workloads import CPU, Workload

Figures = dict[Workload, dict[str, list[float]]]

NAMES = {
    "lanemq": "lanemq",
    "flashmq": "FlashMQ",
    "rumqttd": "rumqttd",
    "mosquitto": "Mosquitto",
    "rabbitmq": "RabbitMQ",
    "activemq": "ActiveMQ",
}
BAR_START, BAR_LENGTH, LINE = 100, 480, 18


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}" if number >= 1 else f"{number:.2f}"


def row(workload: Workload, figures: dict[str, list[float]]) -> str:
    def cell(name: str) -> str:
        values = figures.get(name)
        if not values:
            return ""
        ratio = "" if name == "lanemq" else f" **{median(values) / median(figures['lanemq']):.2f}×**"
        return f"{short(median(values))} ({short(min(values))}–{short(max(values))}){ratio}"

    return f"| {workload.name} | {workload.figure.unit} | {' | '.join(map(cell, NAMES))} |"


def table(figures: Figures) -> str:
    head = [f"| Workload | Unit | {' | '.join(NAMES.values())} |", "|---" * (len(NAMES) + 2) + "|"]
    return "\n".join([*head, *(row(workload, values) for workload, values in figures.items())]) + "\n"


def chart(figures: Figures) -> str:
    """Bars for the CPU workloads, each workload on its own scale."""
    shapes, y = ['<text x="8" y="20">Broker CPU per delivered message, in µs. Shorter is better.</text>'], 28
    for workload, by_broker in figures.items():
        if workload.figure != CPU:
            continue
        medians = {name: median(values) for name, values in by_broker.items() if values}
        y += LINE + 6
        shapes.append(f'<text x="8" y="{y}" font-weight="bold">{escape(workload.name)}</text>')
        for name, value in medians.items():
            y += LINE
            length = max(1, round(BAR_LENGTH * value / max(medians.values())))
            colour = "#0b6e4f" if name == "lanemq" else "#9aa5b1"
            shapes.append(f'<text x="16" y="{y}">{NAMES[name]}</text>')
            shapes.append(f'<rect x="{BAR_START}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>')
            shapes.append(f'<text x="{BAR_START + length + 6}" y="{y}">{short(value)}</text>')
    size = f'width="{BAR_START + BAR_LENGTH + 60}" height="{y + LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
