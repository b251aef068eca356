"""Python 2 programs, each with what Python 2.7.15 printed for it."""

#: The source and the output, by subject.
PROGRAMS = {
    "print": (
        r"""
import sys, StringIO
def noisy():
    print "inside"
    return 1
print "a", 1,
print "b\n", "c"
print
print ("%d") % 3, (1, 2)
print("x", "y")
print "first", noisy()
print "p",; sys.stdout.write("q"); print "r"
out = StringIO.StringIO()
print >>out, 0.1 + 0.2, 1e11, 1e12, 1e16, 2.0,
print >>out
print repr(out.getvalue()), "%s %r" % (1 / 3., .1 + .2), "{} {:>5}".format(2 / 3., None)
""",
        r"""
a 1 b
c

3 (1, 2)
('x', 'y')
first inside
1
pqr
'0.3 1e+11 1e+12 1e+16 2.0\n' 0.333333333333 0.30000000000000004 0.666666666667  None
""",
    ),
    "literals": (
        r"""
print 0777, 10L, 0xFFL, 00, 09.5, `1 + 1`, `1, 2`, 1 <> 2, [x for x in 1, 2]
print ur"\d\u0041", "C:\Users\new", len("\u0041"), u"\u0041\d", b"a" "b" == "ab", b"a" + "c"
async = dict(async=1, await=2)
print async["async"], {Ellipsis: 3}[...]
""",
        r"""
511 10 255 0 9.5 2 (1, 2) True [1, 2]
\dA C:\Users
ew 6 A\d True ac
1 3
""",
    ),
    "statements": (
        r"""
import sys
def f((a, (b, c)), (e), d=(1, 2)):
    "Doc."
    return a + b + c + e
print f((1, (2, 3)), 5), f.__doc__, (lambda (x, y), z: x * y + z)((2, 3), 4)
for value in ("text", ("a", "b"), KeyError("k"), None):
    try:
        raise KeyError, value
    except (KeyError, IOError), e:
        print e.args, repr(e.message)
print type(e).__name__
try:
    raise ValueError, (1, 2), None
except ValueError, (p, q):
    print p, q
def g():
    count = 1
    global count
    from os.path import *
    return basename("a/b")
print g(), count
""",
        r"""
11 Doc. 10
('text',) 'text'
('a', 'b') ''
('k',) 'k'
() ''
KeyError
1 2
b 1
""",
    ),
    "exec": (
        r"""
names = {}
exec "x = 7 / 2; print x" in names
exec("y = x + 1", names)
exec "z = 1"
open("other.py", "w").write("print z, 1 / 2\nw = 5\n")
execfile("other.py")
print names["y"], w, eval("7 / 2"), eval(" 010"), map(eval, ["w", "[1]"]), eval("range(2)")
""",
        r"""
3
1 0
4 5 3 8 [5, [1]] [0, 1]
""",
    ),
    "division": (
        r"""
import math, operator
class Half(object):
    def __div__(self, other): return "div"
    def __rdiv__(self, other): return "rdiv"
class Box:
    def __init__(self):
        self.__n = 7
        self.__n /= 2
        print self.__n
Box()
items, keys = [7, 9.0], iter([0, 1])
items[next(keys)] /= 2
items[keys.next()] /= 2
n = -7
n /= 2
print 7 / 2, n, 7 / 2., True / 2, items, Half() / 1, 1 / Half(), operator.div(7, 2)
print math.ceil(2.5) / 2, math.floor(2.5), round(2.5), round(-0.5), round(2.675, 2), round(25, -1)
""",
        r"""
3
3 -4 3.5 0 [3, 4.5] div rdiv 3
1.5 2.0 3.0 -1.0 2.67 30.0
""",
    ),
    "future": (
        r"""
from __future__ import (division,
    print_function, unicode_literals)
print(7 / 2, eval("7 / 2"), len("\u00e9"), 1 / 3, sep="|", end="!\n")
""",
        r"""
3.5|3.5|1|0.333333333333!
""",
    ),
    "lists": (
        r"""
d = {1: "a"}
print map(abs, [-1]) + range(2) + zip("a", "b") + filter(None, [0, 1]) + d.keys() + d.items()
print map(None, [1, 2], [3]), filter(str.isdigit, "a1"), filter(None, (0, 1)), map(str, [1 / 3.])
print d.has_key(1), list(d.iteritems()), d.itervalues().next(), list(dict.iterkeys(d))
for key in d.keys():
    del d[key]
for i in range(3):
    pass
def own(range, map=3):
    return range, map
print d, i, own(1), reduce(lambda a, b: a + b, xrange(4)), apply(max, (1, 2))
""",
        r"""
[1, 0, 1, ('a', 'b'), 1, 1, (1, 'a')]
[(1, 3), (2, None)] 1 (1,) ['0.333333333333']
True [(1, 'a')] a [1]
{} 2 (1, 3) 6 2
""",
    ),
    "order": (
        r"""
best = None
print 1 > best, best < -1e9 <= 0, max(best, 0), min([2, None]), sorted(["a", 2, None, (1,), [1]])
rows = [(1, "b"), (1, None), (0, {})]
rows.sort()
print rows, cmp(1, 2), cmp("b", "a"), [1, None] < [1, 0], {1: 2} < {1: 3}, "1" > 5
rows.sort(lambda a, b: cmp(b[0], a[0]))
print rows, sorted("bAc", cmp=cmp, key=str.lower, reverse=True)
""",
        r"""
True True 0 None [None, 2, [1], 'a', (1,)]
[(0, {}), (1, None), (1, 'b')] -1 1 True True True
[(1, None), (1, 'b'), (0, {})] ['c', 'b', 'A']
""",
    ),
    "classes": (
        r"""
class Meta(type):
    def __init__(cls, name, bases, members):
        cls.label = name.lower()
class Count(object):
    __metaclass__ = Meta
    n = 2
    doubles = [n * i for i in range(n)]
    def __iter__(self): return self
    def __nonzero__(self): return self.n > 0
    def __cmp__(self, other): return cmp(self.n, other.n)
    def next(self):
        if not self: raise StopIteration
        self.n -= 1
        return self.n
class Same(object):
    def __eq__(self, other): return True
    def __getslice__(self, i, j): return i, j
c = Count()
print Count.label, Count.doubles, c == Count(), list(c), bool(c), c < Count()
print len({Same(): 1}), Same()[1:3]
""",
        r"""
count [0, 2] True [1, 0] False True
1 (1, 3)
""",
    ),
    "scopes": (
        r"""
x = "before"
pairs = [(x, y) for x, (y, _) in [(1, (2, 0)), (3, (4, 0))] if x]
def f():
    grid = [[i * j for j in range(2)] for i in range(3)]
    k = 9
    list(k for k in range(2))
    return i, j, k
def batches(source):
    while True:
        yield next(source)
print x, y, f(), list(batches(iter([1, 2])))
""",
        r"""
3 4 (2, 1, 9) [1, 2]
""",
    ),
    "strings": (
        r"""
# -*- coding: utf-8 -*-
import base64, hashlib, string, struct, sys
reload(sys)
sys.setdefaultencoding("utf-8")
word = "caf\xc3\xa9"
print word == "café", len(word.decode("utf-8")), len(u"é".encode("utf-8"))
print " ".join([u"é".encode("utf-8"), "x"])
print isinstance(word, bytes), unicode(word, "utf-8") == u"café", "\xe9".decode("latin-1") == u"é"
print u"中".encode("gbk").decode("gbk") == u"中", "ab".encode("hex"), base64.b64encode("ab") + "!"
digest = hashlib.md5("a")
digest.update(u"é".encode("utf-8"))
print digest.hexdigest()[:8], struct.unpack("<H", "\x01\xff"), ord(chr(200)), sys.maxint
print "a,b".translate(None, ","), "ab".translate(string.maketrans("a", "x")), string.lowercase[:3]
packed = struct.pack("<H", 1)
print packed == "\x01\x00", packed[:1] in "\x01", packed.startswith("\x01"), len("x" + packed)
""",
        r"""
True 4 2
é x
True True True
True 6162 YWI=!
128fda53 (65281,) 200 9223372036854775807
ab xb abc
True True True 3
""",
    ),
    "files": (
        r"""
import cPickle, codecs, csv, gzip, io, json, struct
with open("table.csv", "wb") as f:
    csv.writer(f).writerow(["a", 1])
    f.write("caf\xe9,2\n")
print [map(len, row) for row in csv.reader(open("table.csv", "rb"))], isinstance(f, file)
print repr(file("table.csv").readline()), open("table.csv", "rb").read().split(",")[0]
with open("data", "w") as f:
    cPickle.dump({"k": [1]}, f)
    cPickle.dump("second", f, 2)
with open("data") as f:
    print cPickle.load(f), cPickle.load(f)
with open("raw", "w") as f:
    f.write("P5\n" + struct.pack("<2i", 1, -1))
f = open("raw")
print f.readline() == "P5\n", [struct.unpack("<i", b) for b in iter(lambda: f.read(4), "")]
with gzip.open("lines.gz", "wb") as f:
    f.write("a\tb\n")
print [line.split("\t") for line in gzip.open("lines.gz")]
with open("j", "wb") as f:
    json.dump([1], f)
print json.load(open("j", "rb")), [line + "!" for line in io.open("j", "rb")]
memory = io.BytesIO()
print >>memory, "text"
print memory.getvalue() == "text\n", codecs.getreader("utf-8")(open("j")).read()
""",
        r"""
[[1, 1], [4, 1]] True
'a,1\r\n' a
{'k': [1]} second
True [(1,), (-1,)]
[['a', 'b\n']]
[1] ['[1]!']
True [1]
""",
    ),
    "modules": (
        r"""
import Queue, cStringIO, itertools, sys, types, urllib, urllib2, urlparse
from itertools import izip
from sys import version_info
print list(izip("a", "b")), itertools.imap(abs, [-1]).next(), isinstance([], types.ListType)
print urllib.quote("a b"), urlparse.urlparse("x://y/z").path, urllib2.URLError.__name__
print sys.version_info[:2], version_info.major, sys.version[0], sys.version_info < (3,)
kept, sys.stdout = sys.stdout, cStringIO.StringIO()
print "caught"
caught, sys.stdout = sys.stdout.getvalue(), kept
print repr(caught)
""",
        r"""
[('a', 'b')] 1 True
a%20b /z URLError
(2, 7) 2 2 True
'caught\n'
""",
    ),
    "random": (
        r"""
import random
from random import choice as pick
random.seed(3)
order = range(8)
random.shuffle(order)
print order, random.randint(0, 99), pick("abcdef"), random.randrange(0, 50, 5)
print random.sample(order, 3), random.sample(xrange(1000), 2), random.random()
""",
        r"""
[7, 4, 0, 5, 6, 2, 3, 1] 83 b 10
[1, 5, 2] [476, 639] 0.150616424024
""",
    ),
    "patterns": (
        r"""
import re
print re.split(r"(\W+)?", "a b. c"), re.compile(" *").split("ab c d", 1), re.sub("x*", "-", "abxd")
print [len(re.findall(p, u"a\xe9")) for p in (r"\w", r"\w(?u)")], re.sub(r"(a)", r"\1\d", "a")
print re.compile(".*").sub("x", "ab"), re.match("A", "a", re.I).end(), re.sub("b*", "-", "bab", 2)
""",
        r"""
['a', ' ', 'b', '. ', 'c'] ['ab', 'c d'] -a-b-d-
[1, 2] a\d
x 1 -a-
""",
    ),
    "characters and bytes": (
        r"""
import binascii, hashlib, hmac, socket, struct, zlib
open("data", "wb").write("\x00A7")
data = open("data", "rb").read()
print data[1] == "A", data[0] != "\x00", data[1] in "ABC", int(data[2]), data[1].encode("hex")
print struct.unpack("B", data[1]), [c == "A" for c in data], list(data)[1:], "x" + data[1]
print [isinstance(s, unicode) for s in data, "\xd6\xd0", u"a"]
class Same(object):
    def __eq__(self, other): return True
print Same() == Same(), Same() != Same()
word = u"a".encode("utf-8")
print hashlib.new("md5", word).hexdigest()[:4], hmac.new(word, word, hashlib.md5).hexdigest()[:4]
print binascii.hexlify(word), binascii.crc32(word), zlib.adler32(word), len(memoryview(word))
one, other = socket.socketpair()
one.sendall(word); print other.recv(1); one.close(); other.close()
""",
        r"""
True False True 7 41
(65,) [False, True, False] ['A', '7'] xA
[False, False, True]
True True
0cc1 06f3
61 -390611389 6422626 1
a
""",
    ),
}
