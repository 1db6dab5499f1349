"""Texts that a tokenizer could get wrong. Whatever an editor might normalise or hide is escaped."""

import random
import unicodedata

PROSE = [
    "The ferry left at 6:45, and by noon we'd counted 1,204 gulls (give or take).",
    "Über die Straße zog ein größerer Schwarm; ÄÖÜ, ẞ und Fußgänger.",
    "L'été dernier, où ça ? « À Besançon », répondit-elle\u202f!",
    "¿Cuántos años tiene el pingüino? ¡Veintidós! São João não dorme.",
    "Příliš mnoho řek; źdźbło żółtej trawy; İstanbul'da ılık bir gün.",
    "Chiếc thuyền nhỏ rời bến lúc sáng sớm, chở đầy những quả bưởi.",
    "Утром паром ушёл без нас. Ґанок, їжак і єнот. Ђак чита књигу.",
    "Το πλοίο έφυγε νωρίς· ΟΔΥΣΣΕΥΣ, ᾠδή, ἄνθρωπος.",
    "Նավը մեկնեց առավոտյան։ გემი დილით გავიდა.",
    "הַסְּפִינָה יָצְאָה בַּבֹּקֶר, ואנחנו נשארנו.",
    "غَادَرَتِ السَّفِينَةُ صباحًا، الساعة ٠٦:٤٥. کشتی می\u200cرود ۱۲۳",
    "नाव सुबह छह बजे निकली, और हम किनारे पर रह गए। क्षत्रिय १२३",
    "নৌকাটি সকালে ছেড়ে গেল। ਕਿਸ਼ਤੀ ਚਲੀ ਗਈ। હોડી ગઈ.",
    "படகு காலையில் புறப்பட்டது. పడవ వెళ్ళింది. ದೋಣಿ ಹೊರಟಿತು. വള്ളം പോയി. බෝට්ටුව",
    "เรือออกจากท่าตั้งแต่เช้า ๑๒๓ ເຮືອອອກແລ້ວ ទូកបានចេញ လှေထွက်သွားပြီ",
    "གྲུ་གཟིངས་ཕྱིན་སོང་། ጀልባው ጠዋት ሄደ። ᠮᠣᠩᠭᠣᠯ ᏣᎳᎩ ᐃᓄᒃᑎᑐᑦ",
    "渡船早上六点四十五分开走了，我们数了一千二百只海鸥。𠮷野家、〇、㊀",
    "フェリーは朝早く出ました。ｶﾀｶﾅとＡＢＣ１２３、がぎぐ。",
    "나룻배는 아침 일찍 떠났고, 우리는 갈매기를 세었다. ㅋㅋㅋ",
]

NORMALIZATION = [
    "cafe\u0301 caf\u00e9 A\u030a \u212b \u2126 \u212a \ufb01",
    "q\u0307\u0323 q\u0323\u0307 \u1e0b\u0323 a\u0328\u0301\u0302 o\u031b\u0323",
    "\u0301 alone, \u0344 \u0f73 \u0f71\u0f72 1\u20e3 =\u0338 <\u0338 >\u0338",
    "\u0958 \u0915\u093c \u09c7\u09be \u0b92\u0bd7 \u0dd9\u0dcf\u0dca \u2adc \U0001d15e",
    "\u1112\u1161\u11ab \ud558\u11ab \ud558\u11a7 \u1112\u1161\u11a7\u11ab \u1112\u0301\u1161",
    "\u304b\u3099 \u30cf\u309a \uf900 \U0002f800 \u1f82 \u03b1\u0345\u0313\u0300",
    "z" + "\u0301\u0316\u0334\u0345" * 40 + "algo",
]

EMOJI = [
    "🦊🙂 👍🏽👍 👩\u200d👩\u200d👧 🇳🇿🇯🇵 ❤\ufe0f #\ufe0f\u20e3 ok🙂ok",
    "∀x∈ℝ: x² ≥ 0, ½ + Ⅷ = ⑧.5 € ™ 𝔘𝔫𝔦 𝟘𝟙 ─┼─",
]

CODE = [
    'int main(void) {\n\tprintf("%d\\n", x[0]->y++);\r\n    return 0xDEADbeef;\n}\n\n\n',
    "def f(a, *b, **c):\n    '''Doc.'''\n    return {k: v for k, v in c.items()}  # 1e-07\n",
    '{"url":"https://example.org/a_b?c=1&d=%20#e","n":[-1.50,12345678901]}',
    "<ul>\n  <li class='x'>&amp;</li>\n</ul><!-- -->////====....",
]

SPACES = "\t\n\v\f\r \x1c\x1f\x85\xa0\u1680\u180e\u2000\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
WHITE_SPACE = [
    "",
    "   x   ",
    "a\n\n  b\r\n\tc  \n \n  ",
    "!\n\n?\r\n .\n",
    "\0a\0\0 \x04\x7f\x1b[0m a\x04b \ufffd\uffff\U0010ffff\U00040000",
    *(f"{s}a{s}{s}b {s}!{s}{s}{s}1{s} {s}\n{s}" for s in SPACES),
]

CONTRACTIONS = [
    "I'm I'M we've WE'VE they'Re she'Ll he'd don't DON'T it's 'tis 'sup ''s rock'n'roll",
    "it\u2019s it'\u017f it'\u017ft it'\ufb06 x'llama x'rest 9's",
]

ADDED = [
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "a <|endoftext|> b<|endoftext|><|endoftext|>  <tool_call>{}</tool_call><repo_name>",
    "<|im_<|im_end|>end|> <|im_end| <<think>> <THINK> <|audio_pad|><tts_pad>",
    "e<think>\u0301 <think>\u0338 <|im_end|>\u0338",
]

WRITTEN = PROSE + NORMALIZATION + EMOJI + CODE + WHITE_SPACE + CONTRACTIONS + ADDED


def random_texts(count: int, seed: int) -> list[str]:
    """Mixtures of random characters and scraps of the written texts.

    The characters are those of Unicode 3.2. Each library has its own version of Unicode, and
    they need not agree on recent characters.
    """
    category = unicodedata.ucd_3_2_0.category
    groups: dict[str, list[str]] = {}
    for character in map(chr, range(0x20000)):
        if category(character) not in ("Cn", "Cs"):
            groups.setdefault(category(character), []).append(character)
    pools = [*groups.values(), list(SPACES), list(" \n'"), list(map(chr, range(0x300, 0x350)))]
    generator = random.Random(seed)

    def scrap() -> str:
        if generator.random() < 0.6:
            return "".join(generator.choices(generator.choice(pools), k=generator.randint(1, 4)))
        text = generator.choice(WRITTEN)
        begin = generator.randint(0, len(text))
        return text[begin : begin + generator.randint(1, 20)]

    return ["".join(scrap() for _ in range(generator.randint(1, 12))) for _ in range(count)]
