# Our best Ukrainian for Gemma-3. English keeps its ids; the scripts under `keep` get dearer.
# Phrases have a price of their own: see docs/method.md, and remove the key to do without them.
version: 1
host: google/gemma-3-12b-it
prune:
  keep:
    Han: 0.2
    Hiragana: 0.2
    Katakana: 0.2
    Hangul: 0.2
    Arabic: 0.2
    Devanagari: 0.2
    Bengali: 0.2
    Hebrew: 0.2
    Gurmukhi: 0.2
    Gujarati: 0.2
    Oriya: 0.2
    Tamil: 0.2
    Telugu: 0.2
    Ethiopic: 0.2
    Kannada: 0.2
    Myanmar: 0.2
    Malayalam: 0.2
    Thai: 0.2
donors:
  - name: Ukrainian
    scripts: [Cyrillic]
    phrases: 0.3
    corpus:
      - dataset: lang-uk/malyuk
        limit: 20GB
      - wordfreq: uk
        share: 0.5
output: ../out/gemma3-uk
