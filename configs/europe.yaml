# One tokenizer for nineteen European languages, from their word lists.
version: 1
host: meta-llama/Llama-3.1-8B  # gated: accept its licence, and log in to the hub

languages: [bg, cs, da, de, el, es, fi, fr, hu, it, lt, lv, nl, pl, pt, ro, sk, sl, sv]
tokens: 32000

# With the same lines in each language, such as those of FLORES, the dearest is served first.
# parallel:
#   en: flores/eng.txt
#   bg: flores/bul.txt
#   ...

output: ../out/llama3.1-europe
