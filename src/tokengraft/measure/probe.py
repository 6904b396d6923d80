"""Built-in text on which every run reports drift."""

PROBE: dict[str, list[str]] = {
    "English": [
        "The ferry left before dawn, so we waited on the pier and shared the last sandwich.",
        "She didn't think it would rain, but by noon the whole valley was under water.",
        "Researchers measured the thickness of the glacier at forty sites over three winters.",
        'Could you summarize this contract and explain what "force majeure" means?',
        "Preheat the oven, whisk two eggs with the sugar, and fold in the flour gently.",
        "Quarterly revenue rose by 12.5% to $3,400,000, although shipping costs doubled.",
        "The committee's recommendations were unanimously adopted on Thursday, 14 March.",
        "Photosynthesis converts sunlight, water and carbon dioxide into glucose and oxygen.",
    ],
    "code": [
        "def merge(left: list[int], right: list[int]) -> list[int]:\n"
        '    """Join two sorted lists."""\n    result = []\n    while left and right:\n'
        "        result.append((left if left[0] <= right[0] else right).pop(0))\n\n"
        "    return result + left + right\n",
        "export async function load(url) {\n\tconst response = await fetch(url);\n"
        "\tif (!response.ok) throw new Error(`HTTP ${response.status}`);\n"
        "\treturn response.json();\n}\n",
        "#include <stdio.h>\r\n\r\nint main(void) {\r\n  for (int i = 0; i < 10; ++i)\r\n"
        '    printf("%d\\n", i * i);\r\n  return 0;\r\n}\r\n',
        "SELECT name, COUNT(*) AS total\nFROM orders\nWHERE status != 'void'\nGROUP BY name;\n",
    ],
    "JSON": [
        '{"id": 1042, "name": "widget", "tags": ["new", "sale"], "price": 9.99, "stock": null}',
        '{\n  "tool": "search",\n  "arguments": {\n    "query": "weather",\n    "limit": 5\n  }\n}',
    ],
    "maths": [
        "12+30=42, 7*8=56, 1024/16=64, 3.14159 - 2.71828 = 0.42331 and 0123456789",
        r"\int_0^1 x^2\,dx = \frac{1}{3}, \quad \sum_{n=1}^{\infty} 2^{-n} = 1",
        "∀x ∈ A: x² ≥ 0, √2 ≈ 1.414, a ≠ b → a ± b ≤ ∞, 90° ÷ 3",
    ],
    "emoji": [
        "Well done! 🎉👍 See you soon 😊❤️",
        "🚀 🔥 ✅ 🇺🇳 👩‍💻 👍🏽",
    ],
}
