# See what this frees with `tokengraft plan`, and run it with `tokengraft adapt`.
version: 1
host: /ROOT/host

prune:  # what may go, 80 tokens here; only as much goes as the donors need
  least_harm: true  # first what costs other languages and code least
  keep_languages: [en]  # no token goes that their word lists use
  # max_change_percent: 3  # no language pays more, by the estimate
  # reserved: true  # spend placeholders such as <unused7> first
  # Rare words and code may get other ids. If every English id must stay, spare all
  # of Latin; the other scripts then pay far more:
  # spare: [Latin, Cyrillic]

donors:
  - scripts: [Cyrillic]
    tokens: 48
    corpus:
      - files: /ROOT/text.txt

# evaluate:  # held-out text, reported before and after
#   - files: eval/*.txt

output: out/host-crh-Cyrl
