import pytest

from flink_memory import ResourceType
from flink_memory.config import secrets
from flink_memory.config.job_file import JobFile
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError
from flink_memory.metrics import Metrics
from flink_memory.runtime.launch import Launch

JOB = """
agents:
  - name: assistant
    actions: [{name: reply, function: "json:loads", listen_to: [input]}]
chat_model_setups:
  - {name: chat, clazz: litellm, model: openai/any, api_key: ${secret:MODEL_KEY}, stop: ["$${secret:X}"]}
  - name: gateway
    clazz: litellm
    model: openai/any
    api_base: ${secret:GATEWAY}
    extra_headers: {Authorization: "Bearer ${secret:TOKEN_FILE}"}
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB.replace("TOKEN_FILE", str(tmp_path / "token")))
    return lambda: JobFile.load(tmp_path / "job.yaml", import_actions=False).plan()


def arguments(plan, name):
    return Resources(plan, Metrics()).get(name, ResourceType.CHAT_MODEL)._endpoint.arguments


def test_secrets_are_read_where_a_resource_is_built_and_are_not_sent_there(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "hunter2")
    monkeypatch.setenv("GATEWAY", "http://127.0.0.1:1/hunter3")
    (tmp_path / "token").write_text("hunter4 ${secret:MODEL_KEY}\n")
    assert b"hunter" not in Launch.of(plan(), output="json", local=False).plan
    chat, gateway = arguments(plan(), "chat"), arguments(plan(), "gateway")
    assert (chat["api_key"], chat["stop"]) == ("hunter2", ["${secret:X}"])
    assert gateway["api_base"].endswith("hunter3")
    assert gateway["extra_headers"] == {"Authorization": "Bearer hunter4 ${secret:MODEL_KEY}"}


def test_a_missing_secret_is_named_only_where_it_is_needed(plan, monkeypatch):
    checked = plan()
    with pytest.raises(ConfigError, match="'chat': The secret MODEL_KEY is not set"):
        arguments(checked, "chat")
    monkeypatch.setenv("GATEWAY", "http://127.0.0.1:1")
    with pytest.raises(ConfigError, match=r"token cannot be read on .*: No such file"):
        arguments(checked, "gateway")


HOLDING_A_PASSWORD = [
    *("Bearer hunter2", '{"password": "hunter2"}', "host=db password = hunter2", "eyJhbGciOiJ9.e30.hunter2"),
    *("https://hunter2@127.0.0.1/repository", "postgresql://ada:hunter/2@127.0.0.1/db"),
    *("jdbc:oracle:thin:ada/hunter2@127.0.0.1:1/db", "ada:hunter2@tcp(127.0.0.1:1)/db"),
]
HOLDING_NONE = [
    "postgresql://ada@127.0.0.1/db",
    "http://127.0.0.1:1/models/a@2",
    "Basic plan",
    "ada@example.org",
]


@pytest.mark.parametrize(
    ("argument", "variable", "value", "stays_out"),
    [
        ("api_key: ${V}", "V", "hunter2", True),
        ("api_key: ${V:-none}", "V", "hunter2", True),
        ('api_keys: ["${V}"]', "V", "hunter2", True),
        ("tokens: {portal: ${V}}", "V", "hunter2", True),
        ("login: ${PASSWORDS}", "PASSWORDS", "hunter2,hunter3", True),
        ("clientSecret: ${V}", "V", "hunter2", True),
        ("aws_secret_access_key: ${V}", "V", "hunter2", True),
        ('extra_headers: {X-Portal: "id ${V}"}', "V", "hunter2", True),
        ("login: [{user: ada, password: ${V}}]", "V", "hunter2", True),
        ("login: ${PGPASSWORD}", "PGPASSWORD", "hunter2", True),
        ("login: ${API_KEY_PROD}", "API_KEY_PROD", "hunter2", True),
        ("login: ${TOKEN_V2}", "TOKEN_V2", "hunter2", True),
        ("login: ${OPENAI_API_KEY_TEAM_A}", "OPENAI_API_KEY_TEAM_A", "hunter2", True),
        ("login: ${SLACK_TOKEN_US_EAST_1}", "SLACK_TOKEN_US_EAST_1", "hunter2", True),
        ("login: ${COOKIE_PROD}", "COOKIE_PROD", "hunter2", True),
        ("login: ${TOKEN_V2}", "TOKEN_V2", "84629173", True),
        ("api_key_backup: ${V}", "V", "hunter2", True),
        ("limit: ${TOKEN_BUDGET_EU}", "TOKEN_BUDGET_EU", "1234567", False),
        ("login: ${API_KEY_EU_FILE}", "API_KEY_EU_FILE", "/secrets/eu", False),
        ("login: ${DB_PASSWORD_PROD}", "DB_PASSWORD_PROD", "84629173", True),
        ("api_key: {prod: ${V}}", "V", "hunter2", True),
        ("apiKeyProd: ${V}", "V", "hunter2", True),
        ("hook: ${SECRET_WEBHOOK_URL}", "SECRET_WEBHOOK_URL", "http://127.0.0.1:1/hunter2", True),
        ("login: ${TOKEN_URL}", "TOKEN_URL", "http://127.0.0.1:1/login", False),
        ("topic: ${AUTH_TOPIC}", "AUTH_TOPIC", "sign-ins", False),
        ("topic: ${PASSWORD_RESET_TOPIC}", "PASSWORD_RESET_TOPIC", "resets", False),
        ("cache: ${VALKEY_ADDRESS}", "VALKEY_ADDRESS", "127.0.0.1:1", False),
        ("column: ${KEY_FIELD_ORDERS}", "KEY_FIELD_ORDERS", "customer", False),
        ("column: ${KEY_COLUMN}", "KEY_COLUMN", "customer", False),
        ("login: ${HF_TOKEN}", "HF_TOKEN", "hunter2", True),
        ('api_base: "http://ada:${V}@127.0.0.1:1"', "V", "hunter2", True),
        ('url: "postgresql://${NO_SUCH_USER:-ada}:${V}@127.0.0.1:1/db"', "V", "hunter2", True),
        ("url: ${V}", "V", "postgresql://ada:hunter2@127.0.0.1:1,127.0.0.1:2/db", True),
        ("url: ${V}", "V", "postgresql://127.0.0.1:1/db?user=ada&password=hunter2", True),
        ('api_base: "http://127.0.0.1:1/?a=b&token=${V}"', "V", "hunter2", True),
        ("api_base: ${V}", "V", "http://ada:hunter2@127.0.0.1:1", True),
        *((f"login: ${{{name}}}", name, "hunter2", True) for name in ("DB_PW", "SERVICE_JWT", "CRM_CREDS")),
        ("hook: ${SLACK_WEBHOOK_URL}", "SLACK_WEBHOOK_URL", "http://127.0.0.1:1/hunter2", True),
        ("auth_header: ${V}", "V", "Token hunter2", True),
        *(("login: ${V}", "V", value, True) for value in HOLDING_A_PASSWORD),
        *(("login: ${V}", "V", value, False) for value in HOLDING_NONE),
        ("order_by: ${SORT_KEY}", "SORT_KEY", "created_at", False),
        ("columns: ${PRIMARY_KEY}", "PRIMARY_KEY", "tenant, id", False),
        ("login: ${COSMOS_PRIMARY_KEY}", "COSMOS_PRIMARY_KEY", "hunter2", True),
        ("api_key: ${TENANT_KEY}", "TENANT_KEY", "hunter", True),
        ("api_key: ${plain:V}", "V", "hunter2", False),
        ("api_base: ${GATEWAY}", "GATEWAY", "http://127.0.0.1:1/v1", False),
        ("max_tokens: ${MAX_TOKENS}", "MAX_TOKENS", "1234567", False),
        ("folder: ${PWD}", "PWD", "/home/ada", False),
    ],
)
def test_a_credential_from_a_plain_variable_is_a_secret(
    tmp_path, monkeypatch, argument, variable, value, stays_out
):
    monkeypatch.setenv(variable, value)
    (tmp_path / "job.yaml").write_text(f"""
agents:
  - name: assistant
    actions: [{{name: reply, function: "json:loads", listen_to: [input], config: {{{argument}}}}}]
chat_model_setups: [{{name: chat, clazz: litellm, model: openai/any, {argument}}}]
""")
    plan = JobFile.load(tmp_path / "job.yaml", import_actions=False).plan()
    assert (value.encode() not in Launch.of(plan, output="json", local=False).plan) == stays_out
    assert value in str(secrets.filled(plan.actions[0].config))
    assert value in str(secrets.filled(plan.resources[ResourceType.CHAT_MODEL, "chat"].arguments))
