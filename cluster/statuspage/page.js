// Reload every 10 s, unless the reader is typing or copying. A page that has been held back says so.
setInterval(() => {
  if (document.activeElement.tagName === "INPUT" || getSelection().toString()) {
    document.getElementById("held").hidden = false;
  } else {
    location.reload();
  }
}, 10000);
