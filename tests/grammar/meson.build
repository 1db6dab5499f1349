executable('follow', 'follow.c', dependencies: grammar)
