# Ukrainian for Gemma-3, at little cost to any other language. Rare English words and code may get
# other ids; gemma3-uk.yaml keeps them all, and lets other scripts pay.
version: 1
host: google/gemma-3-12b-it
prune:
  least_harm: true
  keep_languages: [en]
  reserved: true  # the <unused> placeholders go first
donors:
  - name: Ukrainian
    scripts: [Cyrillic]
    tokens: 60000
    corpus:
      - dataset: Goader/kobza
        limit: 20GB
output: ../out/gemma3-uk-least-harm
