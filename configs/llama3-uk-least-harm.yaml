# Ukrainian for Llama 3.1, at little cost to any other language.
version: 1
host: meta-llama/Llama-3.1-8B-Instruct
prune:
  least_harm: true
donors:
  - name: Ukrainian
    scripts: [Cyrillic]
    tokens: 32000
    corpus:
      - dataset: Goader/kobza
        limit: 20GB
output: ../out/llama3-uk-least-harm
