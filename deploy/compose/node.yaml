# What the five nodes have in common.
node:
  store: [/var/lib/requorum/store]
  listen: 0.0.0.0:7401
  resp: 0.0.0.0:6401
  resp_password_file: /secrets/passwords
  http: 0.0.0.0:8401
  http_password_file: /secrets/http-passwords
  join: [n1:7401, n2:7401, n3:7401, n4:7401, n5:7401]
