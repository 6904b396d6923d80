# See what this frees with `tokengraft plan`, and run it with `tokengraft adapt`.
version: 1
host: /ROOT/host

prune:  # what may go; only as much goes as the donors need
  tail: 44  # the rarest tokens; this host has few of other scripts
  # protect: [' Kyiv']  # tokens that must stay

donors:
  - scripts: [Cyrillic]
    tokens: 44
    corpus:
      - files: /ROOT/text.txt

# evaluate:  # held-out text, reported before and after
#   - files: eval/*.txt

output: out/host-crh-Cyrl
