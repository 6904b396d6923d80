# Our best Ukrainian for Qwen3. English keeps its ids; the scripts under `keep` get dearer.
version: 1
host: Qwen/Qwen3-8B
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
    corpus:
      - dataset: lang-uk/malyuk
        limit: 20GB
      - wordfreq: uk
        share: 0.5
output: ../out/qwen3-uk
