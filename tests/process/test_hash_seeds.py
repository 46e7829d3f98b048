"""Results that must not depend on the interpreter's hash seed."""

from support import python

from artifacts import (
    set_seed,
)


def test_children_hash_alike_even_with_the_largest_seed():
    set_seed(2**32 - 1)
    first, second = (python("-c", "print(hash('a'))").stdout for _ in range(2))
    assert first == second != ""


def test_addresses_and_set_order_do_not_reach_the_hash():
    code = """if True:
        import artifacts, logging, os, threading
        class Thing: pass
        logging.getLogger(str(os.getpid()))
        print(artifacts.config_hash([set("abcdefg"), {frozenset("xyz"): 1}, Thing(), lambda: 0,
            object(), threading.Lock(), Thing().__init__, logging.getLogger("a"), iter([])]))
    """
    first, second = (python("-c", code, env={"PYTHONHASHSEED": n}).stdout for n in "12")
    assert first == second != ""
