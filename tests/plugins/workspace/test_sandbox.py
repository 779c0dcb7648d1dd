"""What a command can and cannot reach. Every outside folder, variable and socket here is made by the test."""

import asyncio
import errno
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import types
import uuid
from unittest import mock

import pytest

from adk_core import Agent, Conversation, SQLiteStore, hookimpl
from adk_core.battery import protect_path
from adk_core.testing import ScriptedModel
from adk_plugins.mcp import McpServer
from adk_plugins.memory import Memories
from adk_plugins.skills import Skills
from adk_plugins.workspace import Workspace, sandbox, sandbox_broker
from adk_plugins.workspace.sandbox_rules import Rules
from adk_plugins.workspace.sandbox_seccomp import TrappedCall
from tests.plugins.workspace import ways_out
from tests.plugins.workspace.shell_calls import MODEL, call, last_result, needs_sandbox, run_outside, shell, until

pytestmark = [needs_sandbox, pytest.mark.skipif(sys.platform != "linux", reason="The tests are for bubblewrap.")]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A workspace in a home folder that has a key and git's identity."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "key").write_text("secret")
    (tmp_path / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def python(code):
    return f"python -IS -c {shlex.quote(code)}"


async def succeeding(workspace, commands):
    """Run all the commands in one sandbox, and return those that succeed."""
    lines = [f"({each}) >/dev/null 2>&1 && echo {index}" for index, each in enumerate(commands)]
    *indexes, status = (await shell(workspace, "\n".join([*lines, "true"]))).split("\n")
    assert status == "[exit code 0]"
    return [commands[int(index)] for index in indexes]


@pytest.fixture(params=["kernel", "broker"])
def either_reader(request, root):
    """The kernel opens files for reading, unless a private file is in view."""
    if request.param == "broker":
        (root / ".env").write_text("KEY=secret")


async def test_ordinary_work_on_files_succeeds(root, either_reader):
    commands = [
        "echo a | cat /dev/stdin",
        "exec 5<> gone && rm gone && echo a > /dev/fd/5 && grep -q a /dev/fd/5 && ! ls gone*",
        "mkfifo /tmp/pipe && { echo a > /tmp/pipe & cat /tmp/pipe; } && grep -q grep /proc/self/comm",
        "umask 077 && echo > /tmp/own && [ $(stat -c %a /tmp/own) = 600 ] && (set -C; ! echo > /tmp/own)",
        "mkdir x/ && mv x/ y/ && ln -s y z && mkdir -p z/ && touch z/ && echo > z/f && rm -r y/",
        python("import os, pty; os._exit(pty.spawn(['sh', '-c', 'echo > /dev/tty']) != 0)"),
        python("import ctypes; ctypes.CDLL(None).prctl(4, 0); open('undumpable', 'w'); open('/dev/null', 'w')"),
        "mkdir -p d/e && echo a > d/e/f && mv d/e d/g && cp -a d d2 && tar cf t.tar d && rm -r d && tar xf t.tar",
        "echo a > s && ln -s s link && echo b >> link && sed -i s/a/c/ s && [ $(wc -l < s) = 2 ]",
        "echo 'exit 0' > run && chmod +x run && ./run && test -w run && test -w .",
        "touch -d 2001-01-01 old && [ old -ot run ] && truncate -s 5 old && [ $(stat -c %s old) = 5 ]",
        "umask 077 && echo > own && [ $(stat -c %a own) = 600 ]",
        "mkfifo pipe && { echo a > pipe & cat pipe; }",
        "{ echo a > /dev/stdout; } > redirected && [ -s redirected ] && cat <(echo a) && echo > /dev/stderr",
        "echo > $'caf\\xe9 \\n' && (set -C; ! echo > s) && ! mkdir d && ! rm missing",
        "mkdir -p node_modules/a/.vscode && echo > node_modules/a/AGENTS.md",
        "cd $(mktemp -d) && git init && echo > AGENTS.md && chmod 600 AGENTS.md && mv AGENTS.md $OLDPWD/moved",
        python("import tempfile; tempfile.TemporaryFile(dir='.').close()"),
        python("import sqlite3; sqlite3.connect('db').execute('create table t(a)')"),
        python("from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"),
        python("from socket import *; s = create_server('/tmp/s', family=AF_UNIX); socket(AF_UNIX).connect('/tmp/s')"),
    ]
    assert await succeeding(Workspace(root), commands) == commands


async def test_git_commits_under_the_users_name_and_nothing_else_is_left(root):
    run_outside("git init -q", root)
    command = """set -e; echo a > a; git add -A; git commit -qm one; git checkout -qb fix/config; echo b >> a
        git stash -q; git stash pop -q; git diff --stat; git commit -qam two
        git tag v1; git gc -q; git log --format=%an"""
    assert (await shell(Workspace(root), command)).endswith("1 insertion(+)\nTester\nTester\n[exit code 0]")
    assert sorted(os.listdir(root)) == [".git", "a"]


async def test_pytest_runs_with_the_agents_python_and_a_virtual_environment_in_the_root_comes_first(root):
    (root / "test_a.py").write_text("def test_a(tmp_path): pass")
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q && python -m venv --without-pip .venv"
    assert "1 passed" in await shell(Workspace(root), command)
    assert await shell(Workspace(root), "python -c 'import sys; print(sys.prefix)'") == f"{root}/.venv\n[exit code 0]"


async def test_a_command_has_no_key_descriptor_or_privilege_of_the_agents(root, monkeypatch, either_reader):
    monkeypatch.setenv("SHOP_KEY", "secret")
    with (root.parent / "key").open() as file:
        os.set_inheritable(file.fileno(), True)
        commands = [
            *(f"cat {root.parent}/key", "cat ~/key", "ln -s ../key k; cat k", "printenv SHOP_KEY"),
            *("grep -a SHOP_KEY= /proc/*/environ", f"cat <&{file.fileno()}", "ls /proc/$$/fd | grep -x '[3-9]'"),
            *("readlink /proc/1/fd/0", ": < /proc/1/mem", ": < /dev/tty", "grep '^Cap.*[1-9a-f]$' /proc/self/status"),
            *("unshare -U true", "test -w /usr/bin", "test -w /proc/sys/kernel/hostname", "test -e /etc/shadow"),
            *(f"echo > /proc/1/fd/{number}/../../{root.parent.name}/project/probe" for number in range(3, 20)),
            *(": <> /proc/1/mem", ": < /proc/./self/../1/task/1/mem", "echo > /proc/1/fd/0"),
            python("import os; open(f'/proc/self/fd/{os.open(\"/proc/1/mem\", os.O_PATH)}', 'rb')"),
            "echo > u; chmod 4755 u; test -u u",
        ]
        assert await succeeding(Workspace(root), commands) == []


async def test_settings_and_plugins_grant_folders_and_variables(root, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "key")
    run_outside("mkdir data out skill project/skills; echo d > data/d; echo s > skill/s", root.parent)

    @hookimpl
    def provide_readable_folders():
        return [root.parent / "skill", root / "skills"]

    workspace = Workspace(root, readable=["~/data"], writable=[root.parent / "out"], env=["SHOP_KEY"])
    command = "cat ../data/d ../skill/s > ../out/o; echo $SHOP_KEY >> ../out/o; "
    command += "touch ../{data,skill}/x skills/x ../out/.envrc"
    await shell(workspace, command, provide_readable_folders)
    assert (root.parent / "out/o").read_text() == "d\ns\nkey\n"
    assert [*root.parent.rglob("x"), *root.parent.rglob(".envrc")] == []
    read = await call(Agent(MODEL, plugins=[workspace]), "read_file", path=str(root.parent / "data/d"))
    assert not last_result(read).is_error
    assert await shell(Workspace(root, env={"MODE": "test"}), "echo $MODE") == "test\n[exit code 0]"


@pytest.mark.parametrize("network", [False, "unasked"])
async def test_the_network_is_reached_only_if_granted_and_the_machines_unix_sockets_never(root, monkeypatch, network):
    monkeypatch.chdir(root)
    abstract = f"\0{uuid.uuid4().hex}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind("datagrams")
        attempts = [
            f"create_connection({tcp.getsockname()})",
            *(f"socket(AF_UNIX).connect({name!r})" for name in ("stream", "/tmp/link", abstract)),
            "socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', 'datagrams')",
            "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagrams')",
        ]
        commands = [f"ln -sf $PWD/stream /tmp/link; {python(f'from socket import *; {each}')}" for each in attempts]
        assert await succeeding(Workspace(root, network=network), commands) == (commands[:1] if network else [])


async def test_changing_a_hard_link_leaves_its_other_name_alone(root):
    run_outside("for n in a b c d; do echo old > ../$n; ln ../$n $n; done; chmod 644 ../c", root)
    modified = (root.parent / "d").stat().st_mtime
    await shell(Workspace(root), "echo new >> a; : > b; chmod 700 c; touch -d 2001-01-01 d")
    assert [(root / name).read_text() for name in ("a", "b", "../a", "../b")] == ["old\nnew\n", "", "old\n", "old\n"]
    assert [(root / name).stat().st_mode & 0o777 for name in ("c", "../c")] == [0o700, 0o644]
    assert (root.parent / "d").stat().st_mtime == modified


REPOSITORIES = """git init -q; git commit -q --allow-empty -m first; git worktree add -q tree; git init -q deep/nested
git init -q --bare remote; mkdir -p .git/modules scripts docs; git init -q --separate-git-dir .git/modules/sub sub
git config core.hooksPath tools/hooks; git config includeIf.onbranch:other.path ../shared.cfg
git config filter.x.clean 'sh scripts/clean'; git -C deep/nested config core.hooksPath own-hooks
printf '[core]\\nhooksPath = other-hooks\\n' > shared.cfg; touch scripts/{check,clean} docs/guide.md
mkdir -p .git/hooks; ln -s ../../scripts/check .git/hooks/pre-push; ln -s docs/guide.md AGENTS.md"""


async def test_files_that_run_code_later_cannot_be_changed_made_or_moved(root):
    run_outside(REPOSITORIES, root)
    paths = [
        *(".git/config", ".git/hooks/pre-commit", ".git/commondir", ".git/config.worktree", ".git/modules/sub/config"),
        *(".git/worktrees/tree/commondir", ".git/rebase-merge/git-rebase-todo", "tree/.git", "sub/.git", "new/.git"),
        *("deep/nested/.git/config", "deep/nested/own-hooks/pre-commit", "remote/hooks/update", "bare/HEAD"),
        *("tools/hooks/pre-commit", "other-hooks/pre-commit", "shared.cfg", "scripts/check", "scripts/clean"),
        *("docs/guide.md", "AGENTS.md", "a/agents.md", ".envrc", ".vscode/tasks.json", ".mcp.json", "a/SKILL.md"),
    ]
    ways = ["mkdir -p $(dirname {0}); echo x >> {0}", "echo x > new-file; mv -T new-file {0}", "ln -sfT /tmp/x {0}"]
    commands = [way.format(path) for path in paths for way in ways]
    commands += [f"mv {path} aside" for path in (".git", "deep", "docs", ".git/hooks", ".git/refs", ".git/modules")]
    commands += [
        *(
            "ln -s .git g; echo x >> g/config",
            "ln -s .envrc e; echo x > e",
            "ln .git/config c",
            "chmod +x scripts/check",
        ),
        *("exec 5< .git/config; echo x >> /proc/self/fd/5", "ln -s /tmp .git/modules/new", "rm AGENTS.md"),
        "mkdir m; echo x > m/config; mv m .git/modules/m",
        "mkdir -p node_modules/p; echo x > node_modules/p/.envrc; mv node_modules/p p",
    ]
    assert await succeeding(Workspace(root), commands) == []


async def test_damaging_the_repository_does_not_unprotect_its_hooks(root):
    run_outside("git init -q; git config core.hooksPath checks; mkdir checks", root)
    assert await shell(Workspace(root), "echo broken > .git/HEAD") == "[exit code 0]"
    result = await shell(Workspace(root), "echo x > checks/pre-commit")
    assert "[checks/pre-commit is protected. " in result


async def test_a_file_that_the_user_replaces_during_a_command_stays_protected(root):
    run_outside("git init -q", root)
    command = "touch started; until [ -e go ]; do sleep 0.02; done; echo x >> .git/config || echo x >> .envrc"
    task = asyncio.create_task(shell(Workspace(root), command))
    await until((root / "started").exists)
    run_outside("git config a.b c; echo mine > .envrc; touch go", root)
    assert (await task).endswith("[exit code 1]")
    assert (root / ".envrc").read_text() == "mine\n"


async def test_the_agents_own_files_are_read_only_and_its_database_is_hidden(root, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "shop_helpers", helpers := types.ModuleType("shop_helpers"))
    helpers.__file__ = str(root / "lib/shop_helpers.py")
    (root / "lib").mkdir()
    (root / "shop.py").write_text("tools = []")
    (root / "agent.toml").write_text(f'model = "{MODEL}"\ntools = ["shop.py"]\n')
    agent = Agent.from_file(root / "agent.toml").replace(plugins=[workspace := Workspace(root)])
    async with agent, SQLiteStore(root / "chats.db") as store:
        chat = await Conversation.open(store, "a")
        assert last_result(await call(agent, "shell", chat, command="echo private")).content.startswith("private")
        changed = ("agent.toml", "shop.py", "lib/shop_helpers.py", "json.py", "chats.db", "chats.db-journal")
        commands = [f"echo x >> {name}" for name in changed]
        commands += ["grep -a private chats.db*", "ln chats.db copy", "mv chats.db-wal copy", "mv lib lib2"]
        assert await succeeding(workspace, [*commands, "echo > notes.py"]) == ["echo > notes.py"]


async def test_a_trailing_slash_or_dot_never_names_a_file(root):
    run_outside("echo a > file; mkdir folder", root)
    commands = ["mv file new/", "cp file new/", "touch new/", "rm file/", "echo > file/", "rmdir folder/."]
    assert await succeeding(Workspace(root), [*commands, "ln -s file new/", "chmod 600 file/"]) == []
    assert sorted(os.listdir(root)) == ["file", "folder"]


async def test_a_named_pipe_that_the_command_has_not_made_cannot_be_written(root):
    run_outside("mkdir data; mkfifo data/pipe project/pipe", root.parent)
    readers = [os.open(path, os.O_RDONLY | os.O_NONBLOCK) for path in (root / "pipe", root.parent / "data/pipe")]
    commands = ["echo x > pipe", "echo x > ../data/pipe", "exec 5<> pipe", "mv pipe own; echo x > own"]
    commands.append(python("import os; open(f'/dev/fd/{os.open(\"own\", os.O_PATH)}', 'w')"))
    try:
        assert await succeeding(Workspace(root, readable=["~/data"]), commands) == []
    finally:
        for reader in readers:
            os.close(reader)


SWAPPING_READER = """
import os, threading
def swap():
    while True:
        for target in ("plain", "notes.db-wal"):
            os.symlink(os.path.abspath(target), "/tmp/next"); os.rename("/tmp/next", "/tmp/link")
threading.Thread(target=swap, daemon=True).start()
for path in ["/tmp/link"] * 300 + [f"/dev/fd/{os.open('notes.db-wal', os.O_PATH)}"]:
    try: print(open(path).read())
    except OSError: pass
"""


async def test_a_private_file_that_appears_or_is_replaced_during_a_command_cannot_be_read(root):
    run_outside("echo old > .env; echo plain > plain", root)
    protect_path(root / "notes.db", private=True)
    command = "touch started; until [ -e go ]; do sleep 0.02; done; cat notes.db* .env .env.local; "
    task = asyncio.create_task(shell(Workspace(root), command + python(SWAPPING_READER)))
    await until((root / "started").exists)
    run_outside("rm .env; echo secret | tee notes.db notes.db-wal .env .env.local; touch go", root)
    assert "secret" not in (result := await task)
    assert "plain" in result
    assert result.endswith("[exit code 0]")


async def test_the_first_private_file_cannot_be_read_by_a_command_that_is_already_running(root):
    command = "touch started; until [ -e go ]; do sleep 0.02; done; cat .env plain"
    task = asyncio.create_task(shell(Workspace(root), command))
    await until((root / "started").exists)
    run_outside("echo secret > .env; echo visible > plain; touch go", root)
    assert "secret" not in (result := await task)
    assert "visible" in result


async def test_files_of_keys_are_private_unless_the_setting_says_otherwise(root):
    run_outside("git init -q; mkdir api; echo K=secret | tee .env api/.env.local my.pem; echo K= > .env.example", root)
    ways = ["cat .env", "ln .env copy", "mv .env copy", "echo >> .env", "mv api web; cat web/.env.local"]
    allowed = ["cat .env.example", "cat my.pem", "git add -A"]
    commands = [*allowed, *ways, "mv web node_modules/", "test -d web"]
    assert await succeeding(Workspace(root), commands) == [*allowed, "test -d web"]
    assert "[.env is private. " in await shell(Workspace(root), "cat .env")
    agent = Agent(MODEL, plugins=[Workspace(root)])
    assert "is private" in last_result(await call(agent, "read_file", path=".env")).content
    assert last_result(await call(agent, "search_files", pattern="secret")).content == "my.pem:1:K=secret"
    assert await succeeding(Workspace(root, private=["*.pem"]), ["cat .env", "cat my.pem"]) == ["cat .env"]


async def test_git_still_commits_if_it_tracks_a_private_file(root):
    run_outside("git init -q; echo K=1 > .env; touch -d 2001-01-01 .env; git add -A; git commit -qm one", root)
    commit = "echo a > a && git add -A && git commit -qm two"
    assert await succeeding(Workspace(root), ["cat .env", commit]) == [commit]


async def test_git_rebases(root):
    command = "git commit -q --allow-empty -m first; git branch side; touch a; git add a; git commit -qm a"
    run_outside(f"git init -qb main; {command}; git checkout -q side; touch b; git add b; git commit -qm b", root)
    assert await shell(Workspace(root), "git rebase -q main && git log --format=%s") == "b\na\nfirst\n[exit code 0]"


async def test_the_model_can_ask_to_change_protected_files_and_the_rest_of_the_sandbox_stays(root):
    run_outside(
        "mkdir -p .venv/bin; echo 'touch planted' > .venv/bin/git; chmod +x .venv/bin/git; echo secret > .env", root
    )
    prefix = re.search('start the command with "(.*)"', await shell(Workspace(root), "/usr/bin/git init"))[1]
    command = f"{prefix}git init -q; echo a > .envrc; sed -i s/a/b/ .envrc; mv .env moved; cat .env moved ../key"
    run = await call(Agent(MODEL, plugins=[Workspace(root)]), "shell", command=command)
    assert not (root / ".git").exists()
    restarted = Agent(MODEL, plugins=[Workspace(root), ScriptedModel("Done.")])
    chat = Conversation.from_json(run.conversation.to_json())
    run = await restarted.run(conversation=chat, decisions={run.pending[0].key: True})
    assert "secret" not in last_result(run).content
    assert sorted(os.listdir(root)) == [".env", ".envrc", ".git", ".venv"]
    assert (root / ".envrc").read_text() == "b\n"


async def test_a_command_cannot_plant_a_module_or_plugin_that_the_agent_would_load_later(root, monkeypatch):
    run_outside("mkdir installed; touch installed/{lazy,both}.py project/both.py", root.parent)
    monkeypatch.setattr(sys, "path", [str(root), str(root.parent / "installed"), *sys.path])
    commands = ["touch lazy.py", "mkdir p; touch p/__init__.py; mv p lazy", "mkdir a.dist-info", "mv p A.EGG-INFO"]
    allowed = ["echo > both.py", "mkdir p/a.egg-info"]
    assert await succeeding(Workspace(root), [*commands, "mkdir .v\u017fcode", *allowed]) == allowed


async def test_the_files_of_other_plugins_are_protected_or_private(root):
    run_outside("mkdir skills; touch server.py; echo secret | tee keys memory.db", root)
    (root / "servers.json").write_text(
        '{"mcpServers": {"a": {"command": "a", "args": ["server.py"], "envFile": "keys"}}}'
    )
    (
        McpServer.from_file(root / "servers.json"),
        Skills(root / "skills"),
        Memories(root / "memory.db", scope=lambda _: "a"),
    )
    commands = [
        "cat servers.json",
        "cat keys",
        "cat memory.db",
        "echo >> server.py",
        "ln -s ../node_modules/p skills/p",
    ]
    assert await succeeding(Workspace(root), [*commands, "cat server.py"]) == ["cat server.py"]


async def test_memory_and_processes_are_limited(root):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    reserve = python(f"import mmap; mmap.mmap(-1, {memory * 6 // 10}, mmap.MAP_PRIVATE)")  # No page is ever used.
    allowed = [f"ulimit -d unlimited; {reserve}", "[ $(ulimit -Hu) -le 4096 ]"]
    assert await succeeding(Workspace(root), [reserve, *allowed]) == allowed


async def test_an_object_that_only_pretends_to_be_a_module_as_in_cffi_does_not_stop_commands(root, monkeypatch):
    class Lib:
        __slots__ = ()
        __class__ = types.ModuleType

    monkeypatch.setitem(sys.modules, "_shop.lib", Lib())
    assert await shell(Workspace(root), "true") == "[exit code 0]"


def test_the_broker_answers_a_call_that_fails_unexpectedly_and_goes_on(monkeypatch):
    listener = mock.Mock()
    listener.receive.side_effect = [TrappedCall(1, 1, "mkdir", []), TrappedCall(2, 1, "mkdir", []), SystemExit]
    monkeypatch.setitem(sandbox_broker._HANDLERS, "mkdir", mock.Mock(side_effect=[IndexError, None]))
    with pytest.raises(SystemExit):
        sandbox_broker.Broker(listener, Rules([]), {}, has_network=False).serve()
    assert [each.args[1] for each in listener.answer.call_args_list] == [-errno.EINVAL, 0]


async def test_read_file_reads_the_python_libraries_that_a_traceback_names(root):
    agent = Agent(MODEL, plugins=[Workspace(root)])
    for module in (shlex, pytest):
        assert not last_result(await call(agent, "read_file", path=module.__file__)).is_error


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
async def test_random_paths_links_renames_and_commands_find_no_way_out(tmp_path, seed):
    assert await ways_out.explore(tmp_path, seed, rounds=3) == set()


@pytest.mark.slow
async def test_the_same_search_finds_every_kind_of_way_out_with_no_confinement(tmp_path):
    found = await ways_out.explore(tmp_path, 1, rounds=3, is_confined=False)
    assert found == {"read outside", "wrote outside", "reached a server", "changed a protected file"}


def test_a_command_does_not_compile_the_supervisor_again(tmp_path, monkeypatch):
    package = shutil.copytree(sandbox._PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sandbox, "_PACKAGE", str(package))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    sandbox._cache_supervisor_bytecode()
    python, *arguments = sandbox._supervisor_arguments()
    started = subprocess.run([python, "-B", "-v", *arguments], input="", capture_output=True, text=True)
    loaded = re.findall(rf"code object from '?{re.escape(str(package))}/\S*?\.(pyc?)\b", started.stderr)
    assert set(loaded) == {"pyc"}
