"""A secret that the text names is hidden, whatever the syntax or language. § marks its place."""

import base64
import json
import random

import pandas as pd
import pytest
from tabulate import tabulate

from traceeval.masking import default_masker

SYNTAXES = r"""
password: str = "§"
db_password: Optional[str] = '§'
api_key: str | None = "§"
password: SecretStr = SecretStr("§")
password: str = Field(default="§")
const apiKey: string = "§";
const clientSecret = `§`;
private static final String DB_PASSWORD = "§";
var password string = "§"
password := "§"
let password: &str = "§";
let api_key = String::from("§");
val authToken: String? = "§"
char password[] = "§";
Dim password As String = "§"
#define WIFI_PASSWORD "§"
define('DB_PASSWORD', '§');
$config = ['password' => '§'];
:password => "§"
password <- "§"
if password == "§":
os.environ["OPENAI_API_KEY"] = "§"
os.getenv("DB_PASSWORD", "§")
const pw = process.env.DB_PASSWORD || "§";
conn.setPassword("§")
builder.apiKey("§").build()
props.put("spring.datasource.password", "§");
requests.get(u, auth=("bob","§"))
HTTPBasicAuth(user, '§')
smtp.login("bob", "§")
new NetworkCredential("bob", "§")
DriverManager.getConnection(url, "bob", "§");
req.Header.Set("X-Api-Key", "§")
[["x-api-key","§"]]
[(b'authorization', b'Bearer §')]
env:↵  - name: DB_PASSWORD↵    value: §
env:↵- name: API_TOKEN↵  value: "§"↵- name: MODE
{name: DB_PASSWORD, value: §}
{"ParameterKey": "DBPassword", "ParameterValue": "§"}
{"value": "§", "name": "DB_PASSWORD"}
kind: Secret↵data:↵  db: §↵type: Opaque
stringData:↵  password: §
password: |↵  §↵user: 7
Password:↵§
variable "db_password" {↵  default = "§"↵}
<add key="ApiKey" value="§"/>
<property name="password">§</property>
<key>Password</key><string>§</string>
Server=db;Uid=sa;Pwd=§;
SECRET_KEY_BASE=§
PGPASSWORD=§ psql
STRIPE_SECRET_LIVE=§
DB_PASSWORD_PROD=§
${DB_PASSWORD:-§}
ENV DB_PASSWORD §
const PASSWORD: &'static str = "§";
mysqli_connect("localhost", "root", "§", "shop");
- value: §↵  name: DB_PASSWORD
docker login \↵  -u admin \↵  -p §
{"columns":[{"name":"id"},{"name":"password"}],"count":1,"rows":[[1,"§"]]}
{"password":{"0":"§"}}
requirepass §
machine example.com login admin password §
docker login -u bob -p §
az login --service-principal -u app -p '§' --tenant t
mysql -u root -p§ shop
mongosh --host db -u admin -p §
redis-cli -h db -a § ping
sqlcmd -S db -U sa -P "§"
ldapsearch -x -D "cn=admin" -w §
sshpass -p § ssh host
htpasswd -bc file admin §
openssl rsa -passin pass:§
kubectl create secret generic db --from-literal=password=§
helm install db --set auth.rootPassword=§
aws configure set aws_secret_access_key §
app --client-secret § --verbose
curl -u admin:§ https://example.com
curl -H "X-Auth-Token: §" https://example.com
echo "§" | docker login --password-stdin
ConvertTo-SecureString "§" -AsPlainText
Connect-Db -Password §
CREATE USER app IDENTIFIED WITH sha256_password BY '§';
alter role app with password '§';
UPDATE users SET password = '§' WHERE id = 7;
INSERT INTO users (id, password, created) VALUES (1, '§', NOW());
insert into `users` (`note`, `pwd`)↵values ('it''s, ok', md5('§'));
{"columns":["id","password"],"rows":[[1,"§"]]}
[["id", "api_key"], [1, "§"]]
[('id', 'password'), (1, '§')]
id, password↵1, §
| Password | § |
   id  password↵0  1  §
我的密码是§，请帮我
密码：§
パスワードは§です
비밀번호는 §입니다
Passwort: §
Mein Passwort lautet §.
Mon mot de passe est §
Mot de passe : §
Mi contraseña es §
A minha senha é §
La mia password è §
Mijn wachtwoord is §
Moje hasło to §
Şifrem §
Mật khẩu của tôi là §
كلمة المرور هي §
मेरा पासवर्ड § है
{"contraseña": "§"}
Mi clave es §
my api key is §
""".strip().splitlines()


@pytest.mark.parametrize("secret", ["Zk3pw9911x", "hunter2024", "Tr0ub4dor!x"])
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_only_the_secret_is_hidden(syntax, secret):
    syntax = syntax.replace("↵", "\n")
    text, expected = syntax.replace("§", secret), syntax.replace("§", "<SECRET_1>")
    assert default_masker().scope().mask(text) == expected
    assert default_masker().scope().mask_value({"content": text}) == {"content": expected}


@pytest.mark.parametrize(
    "syntax", ["password: §\nport: 5", "My passphrase is §.", "my password is §", "PASSWORD = §"]
)
def test_a_password_of_several_words_goes_whole(syntax):
    masked = default_masker().scope().mask(syntax.replace("§", "correct horse battery staple"))
    assert masked == syntax.replace("§", "<SECRET_1>")


@pytest.mark.parametrize(
    "syntax",
    [
        'find_element(By.ID, "password").send_keys("§")',
        '["mysql", "--password", "§", "db"]',
        'gh secret set API_KEY --body "§"',
        "SET PASSWORD FOR 'app'@'h' = '§';",
        "пароль от почты §",
    ],
)
def test_a_random_word_soon_after_password_is_hidden_in_any_syntax(syntax):
    scope = default_masker().scope()
    assert scope.mask(syntax.replace("§", "Zk3pw9911x")) == syntax.replace("§", "<SECRET_1>")
    assert (
        scope.mask("I lost my password for Office365 on iPhone15Pro")
        == "I lost my password for Office365 on iPhone15Pro"
    )


ROWS = pd.DataFrame(
    {
        "plan": ["pro", "free tier", "team"],
        "last_name": ["fischer", "de la cruz", "ng"],
        "total": [1234567, 20, 3],
        "phone": ["4155550132", "555 2671", "5552672"],
        "password": ["Zk3pw9911x", "sunshine", "a1b2"],
    }
)
TABLES = {
    "printed": ROWS.to_string(),
    "printed without index": ROWS.to_string(index=False),
    "csv": ROWS.to_csv(),
    "tsv": ROWS.to_csv(sep="\t", index=False),
    "split": ROWS.to_json(orient="split"),
    "html": ROWS.to_html(),
    **{
        style: tabulate(ROWS, "keys", style, showindex=False)
        for style in ("plain", "simple", "github", "grid", "psql", "presto", "simple_outline")
    },
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_tables_columns_name_their_values(table):
    masked = default_masker().scope().mask_value({"result": table})["result"]
    hidden = [*ROWS["last_name"][:2], *ROWS["phone"], *ROWS["password"]]
    assert [value for value in hidden if value in masked] == []
    assert [value for value in [*ROWS, *ROWS["plan"], "1234567"] if value not in masked] == []


@pytest.mark.parametrize(
    "place",
    [
        "https://example.com/ls/click?upn=§&page=2",
        "https://click.example.com/track/c/§",
        "[Unsubscribe](/out?u=7&data=§)",
        '{"refresh_token": "§"}',
    ],
)
def test_a_long_token_is_no_attachment(place):
    token = base64.urlsafe_b64encode(random.Random(0).randbytes(150)).decode()
    scope = default_masker().scope()
    masked = scope.mask(json.dumps([place.replace("§", token)]))
    assert json.loads(masked) == [place.replace("§", "<SECRET_1>")]
    assert scope.counts == {"SECRET": 1}
