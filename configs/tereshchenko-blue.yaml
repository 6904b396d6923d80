# After Tereshchenko Blue: wipe Gemma-3's Cyrillic, keep a fifth of the scripts below, and leave
# Latin, Greek, Armenian and Georgian whole. The original cuts 22 scripts and names these 18.
version: 1
host: google/gemma-3-12b-it
prune:
  keep:
    Cyrillic: 0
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
output: ../out/tereshchenko-blue
