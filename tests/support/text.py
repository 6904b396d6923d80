"""Seeded text in made-up languages, with the skewed word frequencies of real ones."""

import random

LATIN = "etaoinshrdlucmfwypbg"
CYRILLIC = "оанивітерсклудмпязїє"
GREEK = "αοιετσνηυρπκμλ"
HAN = "的一是不了人我在有他这中大来上国个到说们"
ETHIOPIC = "ሀለመረሰበተነአከወዘየደገ"


def words(letters, count, seed=0):
    draw = random.Random(f"{letters}{seed}")
    weights = [1 / (rank + 2) for rank in range(len(letters))]
    syllables = ["".join(draw.choices(letters, weights, k=2)) for _ in range(60)]
    return ["".join(draw.choices(syllables, k=draw.randint(1, 4))) for _ in range(count)]


def lines(letters, count, seed=0, lexicon=400):
    """Sentences over one lexicon, so that different seeds give held-out text."""
    pool, draw = words(letters, lexicon), random.Random(seed)
    weights = [1 / (rank + 3) for rank in range(len(pool))]
    sentences = []
    for _ in range(count):
        chosen = draw.choices(pool, weights, k=draw.randint(3, 10))
        chosen[draw.randrange(len(chosen))] += draw.choice(["", "", ",", " 12"])
        sentences.append(" ".join(chosen).capitalize() + draw.choice(".?!"))
    return sentences


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(content) + "\n", encoding="utf-8")
    return path
