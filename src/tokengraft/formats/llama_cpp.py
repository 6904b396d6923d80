"""How llama.cpp's converter recognises a byte-level tokenizer."""

from tokengraft.vocab import Engine, Vocabulary

# The text whose ids convert_hf_to_gguf.py hashes. It must match llama.cpp's to the character.
CONVERTER_PROBE = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫️ (multiple emojis "
    "concatenated) ✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 3.3 3..3 3...3 "
    "កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ ------======= нещо на Български "
    "''''''```````\"\"\"\"......!!!!!!?????? I've been 'told he's there, 'RE you sure? "
    "'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
)


def recognition_warnings(adapted: Vocabulary, before: Engine, after: Engine) -> list[str]:
    if not adapted.alphabet.byte_level or before.encode([CONVERTER_PROBE]) == after.encode(
        [CONVERTER_PROBE]
    ):
        return []
    return [
        "llama.cpp's converter will not recognise this tokenizer by itself, since its test text "
        "gets other ids. Convert the model with `tokengraft export --format gguf --converter`."
    ]
