"""Small templates for test_chat_template.py. Python's jinja2 supplies the expected results."""

VARIABLES = {
    "s": " Héllo, wörld! 你好 🙂\n",
    "spaces": "\u3000\u00a0\x1c\x1f\x85\u2028\t x\u200b \u2003\v\f",
    "odd": "a\0b\x01\x7f\x80\u00ad\u2028\"'\\\b\f\n\r\t/<>&é🙂\U000e0001",
    "n": [3, 1, 2],
    "words": ["pear", "Apple", "fig", "apple", "Fig"],
    "floats": [1.0, -0.0, 0.1, 1e-7, 1e16, 123456.789, 1e100, 2.5e-4],
    "huge": 123456789012345678901234567890,
    "null": None,
    "d": {"z": 1, "A": [True, None], "items": "key", "m": {"x": "y"}, "": {}},
    "wide": {f"k{i}": i for i in range(100)},
    "people": [
        {"name": "Bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "al", "age": 25, "pet": {"kind": "dog"}, "boss": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "ant"}},
    ],
}

# One expression a line. Each is rendered as {{ EXPRESSION }}.
EXPRESSIONS = r"""
none, None, true, False, 1_000, 1.5e3, 2E-2, 0
'a' "b" 'c', 'it\'s', "\n\t\\\x41\u00e9\U0001F642\101\0\q\a\v"
[], (), (1,), [1, 2,], {}, {'a': {'b': 1}}, {1: 2, 1.0: 3, true: 4, (1, 2): none}
'}} %} {{ {#'
odd, spaces, floats, huge, d, null, [missing]
["it's", 'say "x"', 'both \' "']
missing ~ null ~ 1 ~ 1.0 ~ true ~ n
1e999, -1e999
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, 2 ** -1, 0 ** 0, 3 ** 39, 1 - -1, +2, -n[0] | abs, true + true
7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, -6 % 3, 7.5 // 2, -7.5 % 2, 4 / 2, 0.1 + 0.2
1 ~ 2 * 3, 'a' + 'b' ~ 1, 'ab' * 3, 2 * [1], 'x' * -1, '' * 999999999999, (1,) + (2,), n + n
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 != true, 2 <= 2, 2 >= 3, 'a' < 'b', 'é' > 'z', 'a' < 'ab'
[1, 2] < [1, 3], [1] < [1, 0], [[2]] > [[1, 5]], (1,) == [1], d == d, {'a': 1} == {'a': 2}
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == gone, missing == none, '1' == 1, huge == huge
0 or 'x', 'a' and 'b', '' and 1 / 0, 1 or 1 / 0, not 1 == 2, not [] and not {}, not missing
'a' if n else 'b', 'a' if 0 else 'b' if 0 else 'c', ('a' if false) is defined
'ö' in s, '' in '', 'x' not in s, 2 in n, 'z' in d, 1 in d, 'a' in missing, not 4 in n
n[0], n[-1], n[3], n[-4], n.1, [[1, 2]].0.1, n[true], n['x'], s[2], s[-2], s[99], null.x, null[0]
d.z, d['A'][1], d.m.x, d.nope, d['items'], d.items is callable, d[''], d[0], d[n], wide.k77
n[1:], n[:-1], n[::-1], n[::2], n[5:], n[-9:9], n[2:0], n[2:0:-1], n[:-9:-1], n[null:2], (1, 2)[1:]
s[1:6], s[-5:], s[::-1], s[1::3], s[9:2], ''[::-1], n[::9223372036854775807], n[-9::-1]
spaces | trim, spaces.lstrip(), spaces.rstrip(), spaces.split(), 5 | trim, missing | trim
'éaxèaé'.strip('éa'), 'xxaxx'.lstrip('x'), 'xxaxx'.rstrip('x'), 'ab' | trim('b'), ' a'.strip('')
'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), ''.split(','), ''.split()
' a b  c '.split(none, 1), 'aaa'.rsplit('aa'), 'a b'.rsplit(), 'a--b'.split(sep='--', maxsplit=-1)
'a\nb\r\nc\rd\x0be\u2028\n'.splitlines(), 'a\r\nb'.splitlines(true), ''.splitlines()
s.startswith(' H'), s.endswith(('x', '\n')), s.startswith(()), ''.endswith('a')
s.find('wö'), s.rfind('l'), s.find('zz'), s.rfind(''), s.count('l'), s.count(''), 'aaa'.count('aa')
'ab'.removeprefix('a'), 'ab'.removesuffix('b'), 'ab'.removeprefix('b')
'aXbX'.replace('X', '--'), 'aaa' | replace('a', 'b', 2), 'éb'.replace('', '.'), 101 | replace(1, 2)
s | upper, s.lower(), 'straße ЖУК'.upper(), 'hELLO wORLD' | capitalize, 'éa'.capitalize()
"they're o-k (x_y)" | title, "they're o-k (x_y) 1a".title(), null | upper
'-'.join(words), n | join, n | join(', '), people | join('/', attribute='name'), 'ab' | join('.')
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', 'b'), '<{x}>'.format(x=n)
'%s=%d%%' % ('a', 5), '%s' % n, '%s and %s' | format(1, none), '%d' % true
d.get('z'), d.get('q'), d.get('q', 5), d.keys() | list, d.values() | list, d.items() | list
s.index('w'), n.index(2), n.count(1), d | items | list, missing | items | list, d | list
s | length, d | count, n | length, missing | length, wide | length, d.keys() | length
missing | default('x'), null | default('x'), '' | d('x', true), 0 | default(1, boolean=true)
'hé' | list, missing | default, n | first, n | last, [] | first, s | last, d | first
n | reverse | list, 'abé' | reverse, n | sort, n | sort(reverse=true), n | sum, floats[:3] | sum
words | sort, words | sort(true), words | sort(case_sensitive=true), words | unique | list
people | sort(attribute='age'), people | sort(attribute='pet.kind') | map(attribute='name') | list
d | dictsort, d | dictsort(true), wide | dictsort(by='value', reverse=true), wide | sort
n | min, n | max, words | max, words | min, people | max(attribute='age'), [] | max
people | sum(attribute='age', start=1), [[1], [2]] | sum(start=[]), [1, 1.0, 2] | unique | list
people | selectattr('boss') | list, people | rejectattr('boss', 'defined') | list
people | selectattr('age', 'equalto', 30) | map(attribute='name') | join(',')
people | selectattr('name', 'in', ['Bo']) | list | length, null | selectattr('x') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1, '', 'a'] | select | list
words | map('upper') | list, words | map('replace', 'p', 'b') | list, n | map('string') | join
people | map(attribute='boss', default=0) | list, [n, n] | map(attribute='1') | list
'true' if [] | select else 'false', n | select is sequence, n | select is iterable
'12' | int, ' -3 ' | int, '1.9' | int, 'x' | int, 'x' | int(7), -2.7 | int, null | int, true | int
'1e3' | float, 3 | float, '' | float, '0x10' | int, -2.5 | abs, -0.0 | abs, n | string
'a\nb\n\nc\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ', first=true)
odd | e | string ~ '', ('<' | safe + '<') ~ '', ('"' + '<' | safe) ~ '', '<' | safe ~ '<'
d | tojson, odd | tojson, floats | tojson, huge | tojson, (1, 'a') | tojson, 1e999 | tojson
odd | tojson(ensure_ascii=true), d | tojson(sort_keys=true), d | tojson(separators=(',', ':'))
d | tojson(indent=2) ~ [[], {}] | tojson(indent='\t') ~ n | tojson(indent=0)
{1: 1, none: 2, 1.5: 3, false: 4} | tojson
range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, range(0) | list, range(4)[-1]
dict(a=1), dict(d.m, b=2), dict([('a', 1)]), namespace(a=1).a, namespace({'a': 2})['a']
4 is even, 4 is odd, 9 is divisibleby 3, 9 is not divisibleby(2), 1 is in n, 1 is eq 1, 1 is ne(1)
1 is lt 2, 1 is le 1, 1 is gt 2, 1 is ge 2, false is sameas false, 0 is sameas false, d is sameas d
bos_token, eos_token, pad_token, tools, documents, messages, add_generation_prompt
strftime_now('%Y') | length, strftime_now('%%')
""".strip().splitlines()

TYPE_TESTS = [
    "defined", "undefined", "none", "boolean", "integer", "float", "number", "string", "mapping",
    "sequence", "iterable", "callable", "true", "false",
]  # fmt: skip
EVERY_TYPE = "[missing, none, true, false, 0, 1, huge, 1.0, '', [], (), {}, namespace(), range]"

STATEMENTS = [
    *(f"{{% for v in {EVERY_TYPE} %}}{{{{ v is {name} }}}} {{% endfor %}}" for name in TYPE_TESTS),
    "{% for v in " + EVERY_TYPE + " %}{{ 1 if v else 0 }}{% endfor %}",
    "plain { text } %} }} #}\n\n",
    "a\r\nb\rc{% if true %}\r\nd{% endif %}{{ 'e\r\nf' }}\r\n",
    "{{ 'a\\\nb' }}",
    "{% raw %}\n{{ x }}{% if %}\n  {% endraw %}\ny {%- raw -%} z {%- endraw -%} !",
    "a{# {{ x }} {% #}b{##}c{#-#} d",
    "{% if 0 %}a{% elif '' %}b{% elif n %}c{% else %}d{% endif %}"
    "{% if 0: %}e{% else %}f{% endif %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.depth, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}"
    "{% endfor %}{{ x }}{{ loop }}",
    "{% for x in n if x > 1 %}{{ x }}/{{ loop.length }}{{ loop.last }} {% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in missing %}a{% else %}c{% endfor %}",
    "{% for x in n %}{% break %}{% else %}b{% endfor %}{% for x in n %}a{% else %}b{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}"
    "{% for c in 1, 2 %}{{ c }}{% endfor %}",
    "{% for a in n %}{% for b in n %}{% if b == 1 %}{% continue %}{% elif b == a %}{% break %}"
    "{% endif %}{{ a }}{{ b }}{{ loop.index }} {% endfor %}{{ loop.index }}|{% endfor %}",
    "{% set x = 0 %}{% for i in n %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in n %}{% if loop.first %}{% set y = 1 %}{% endif %}[{{ y }}]{% endfor %}",
    "{% for i in n %}"
    + "".join(f"{{% set v{i} = i %}}" for i in range(20))
    + "{{ v19 }}{% endfor %}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set a, b = 1, 2 %}{{ b, a }}",
    "{% set n = n[1:] %}{{ n }}{% set range = 5 %}{{ range }}",
    "{% set ns = namespace(t='', l=[]) %}{% for i in n %}{% set ns.t = ns.t ~ i %}"
    "{% set ns.l = ns.l + [i] %}{% set ns.new = i %}{% endfor %}{{ ns.t, ns.l, ns.new, ns.no }}",
    # Values that share a store must not see each other's growth.
    "{% set a = s ~ '1' %}{% set b = a ~ '2' %}{% set c = a ~ '3' %}"
    "{{ a, b, c, b + b, b[2:] + a }}",
    "{% set a = n + [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ n, a, b, c, b + b }}",
    "{% set t %}a{{ n }}{% set u = 1 %}{% endset %}{{ t | length }}{{ u }}",
    "{% set t | trim | upper %} a {% endset %}{{ t }}"
    "{% filter upper | replace('A', 'b') %}a{% endfilter %}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, 2, 3) }}{{ m(c=1, a=2) }}{{ m() | length }}",
    "{% macro m() %}{{ x }}{{ i }}{% set x = 9 %}{% endmacro %}{% set x = 1 %}"
    "{% for i in n %}{{ m() }}{% endfor %}{% set x = 2 %}{{ m() }}{{ x }}",
    "{% macro down(k) %}{{ k }}{% if k %}{{ down(k - 1) }}{% endif %}{% endmacro %}{{ down(64) }}",
    "{% macro a() %}{{ b() }}{% endmacro %}{% macro b() %}x{% endmacro %}{% set c = a %}{{ c() }}",
    "{% for i in n %}{% macro m() %}{{ i }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% set f = s.split %}{{ f(',') }}{{ d.m['keys']() | list }}",
    "a{% generation %}\n  b{{ n }}\n  {% endgeneration %}\nc",
]

# Each is an error in jinja2 too. With it, the words that our message must hold.
MISTAKES = [
    ("{{ missing.x }}", "line 1: 'missing' is undefined"),
    ("\n\n{{ d.q['x'] }}", "line 3: 'q' is undefined"),
    ("{{ 'a' +\n missing\n + 'b' }}", "line 1: 'missing' is undefined"),
    ("{{ missing() }}", "'missing' is undefined"),
    ("{{ missing | tojson }}", "'missing' is undefined"),
    ("{{ missing | int }}", "'missing' is undefined"),
    ("{{ missing in s }}", "'missing' is undefined"),
    ("{{ null.strip() }}", "'strip' is undefined"),
    ("{{ 'a' + null }}", "cannot add str and None"),
    ("{{ 'a' + n }}", "cannot add str and list"),
    ("{{ -s }}", "expected a number, not str"),
    ("{{ 1 < s }}", "cannot order int and str"),
    ("{{ [1, 'a'] | sort }}", "cannot order"),
    ("{{ 1 % 0 }}", "division by zero"),
    ("{{ 'a' in 5 }}", "iterate over, not int"),
    ("{{ n in d }}", "a list cannot be a key"),
    ("{{ null | length }}", "length, not None"),
    ("{{ n | select | length }}", "length, not generator"),
    ("{{ s | items | list }}", "Can only get item pairs from a mapping."),
    ("{{ n[::0] }}", "step cannot be zero"),
    ("{{ s.split('') }}", "empty separator"),
    ("{{ s.replace('a') }}", "needs the argument 'new'"),
    ("{{ ','.join(n) }}", "expected a string, not int"),
    ("{{ '%s %s' % 1 }}", "too few arguments"),
    ("{{ '%s' % (1, 2) }}", "too many arguments"),
    ("{{ '{'.format() }}", "a single '{'"),
    ("{{ s.index('z') }}", "not in the string"),
    ("{{ n.index(9) }}", "not in the list"),
    ("{{ range(100001) }}", "more than 100000"),
    ("{{ n() }}", "expected a function, not list"),
    ("{% for x in null %}{% endfor %}", "iterate over, not None"),
    ("{% set a, b = n %}", "too many values"),
    ("{% for a, b in [[1]] %}{% endfor %}", "too few values"),
    ("{% set d.z = 2 %}", "expected a namespace"),
    ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"),
    ("\n{% if x %}\n\n", "line 2: this block has no 'endif'"),
    ("{% for x in n %}\n{% endif %}", "line 2: expected 'endfor', not 'endif'"),
    ("{% endif %}", "'endif' belongs to no block"),
    ("{% break %}", "belong directly in a loop"),
    ("{{ '{' | from_json }}", "malformed JSON"),
    ("{{ 1 2 }}", "expected '}}', not '2'"),
    ("{{ }}", "expected an expression"),
    ("{{ (1 }}", "expected ')'"),
    ("{{ 1\n\n", "line 1: a tag has no '}}'"),
    ("{{ 'a }}", "no closing quote"),
    ("{{ '\\x4' }}", "a bad escape"),
    ("{{ a ? b }}", "unexpected character '?'"),
    ("{# a", "a comment has no end"),
    ("{% raw %} a", "no 'endraw'"),
]

# What we lack, and the name that the refusal must give it.
REFUSED = [
    ("{% include 'x' %}", "the tag 'include'"),
    ("{% extends 'x' %}", "the tag 'extends'"),
    ("{% with a = 1 %}{% endwith %}", "the tag 'with'"),
    ("{% call m() %}{% endcall %}", "the tag 'call'"),
    ("{% for x in n recursive %}{% endfor %}", "a 'recursive' loop"),
    ("{{ s | wordwrap }}", "the filter 'wordwrap'"),
    ("{% if true %}{{ s | wordwrap }}{% endif %}", "the filter 'wordwrap'"),
    ("{{ words | map('center') | list }}", "the filter 'center'"),
    ("{{ s is escaped }}", "the test 'escaped'"),
    ("{{ s.zfill(9) }}", "the method 'zfill'"),
    ("{{ s.find('l', 4) }}", "'find' with these arguments"),
    ("{{ range(*n) }}", "unpacking arguments"),
    ("{{ '%5s' % 1 }}", "the format '%5'"),
    ("{{ '{:>4}'.format(1) }}", "the format '{:>4}'"),
    ("{{ 2 ** 64 }}", "an integer of more than 64 bits"),
    ("{{ namespace() }}", "printing a namespace"),
    ("{% macro m() %}{{ varargs }}{% endmacro %}{{ m(1) }}", "calling the macro 'm'"),
]
