# /etc/requorum/node.yaml. Change name, zone and advertise on each machine.
certs: /etc/requorum/node
node:
  name: n1
  zone: a
  advertise: n1.internal:7401
  join: [n1.internal:7401, n2.internal:7401, n3.internal:7401, n4.internal:7401, n5.internal:7401]
  store: [/var/lib/requorum/store]
  listen: 0.0.0.0:7401
  resp: 0.0.0.0:6401
  resp_password_file: /etc/requorum/node/passwords
  http: 0.0.0.0:8401
  http_password_file: /etc/requorum/node/http-passwords
