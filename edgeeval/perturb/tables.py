"""Model-written tables of words and characters, all keyed by simplified forms."""

from __future__ import annotations

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _pairs(text: str) -> dict[str, str]:
    return dict(entry.split("=") for entry in text.split())


ANSWER_WORDS = _words("""
    是 否 对 错 真 假 是的 不是 对的 不对 错的 正确 错误 不正确 正确的 错误的 没错 不
    可以 不可以 能 不能 应该 不应该 同意 不同意 会 不会
""")
QUESTION = re.compile(r"什么|怎[么样]|[如为]何|[是能可]否|多少|请问|(.)[不没]\1|[哪谁啥咋]|吗$")
# The segmenter's dictionary tags these as nouns or verbs, though they only frame a request.
FUNCTION_WORDS = _words("""
    的 了 我 你 他 她 它 这 那 在 和 把 被 有 没 没有 无 要 想 请 帮 给 让 做 说 写 去 来 用 到 好
    叫 弄 搞 教 讲 问 找 得 地 着 过 上 下 人 事 可 该 应 需 别 令 使 像 算 当 成 出 起 求 点
    应当 可能 能够 需要 必须 想要 希望 打算 知道 告诉 帮忙 帮助 麻烦 你好 您好 谢谢 请教 介绍 解释
    说明 描述 列出 列举 给出 提供 回答 答案 判断 选择 选项 下列 以下 上述 说法 做法 方法 办法
    方式 简述 概述 几句话 一下 看
    步骤 问题 事情 东西 时候 情况 进行 使用 认为 觉得 属于 成为 作为 有关 相关 最好 最佳 详细 具体
    一般 还有 有人 不要 不用 不了 无法 看看 说说 讲讲 教教 意思 对错 正误 合适 建议 一步步
""")
NEGATIONS = frozenset("不没无非未别勿")
# As substitutes these would mislead: they have two everyday readings, or are grammar or numbers.
MISLEADING = NEGATIONS | frozenset(
    "的了是否在我你他她它们这那哪和与或把被吗呢吧啊呀么也就都又再很才已而且但只个些谁啥咋您俺咱"
    "零一二两三四五六七八九十百千万亿买卖"
    "行长重还得地着为乐会传调便差朝称曾处弹当倒度恶发分干更好号喝假间降将角觉教结解禁卡看空落"
    "率没模难宁强切曲塞散少舍省盛石识数说宿汤提挑系相校血咽要应扎占正中种转藏参薄剥泊卜查单给"
    "奇骑圈色厦折什似拾属伺缩吓削熏殷钥粘择轧仔爪幢琢壳露绿埋脉蔓秘泌抹弄胖刨屏迫铺茄亲雀刹"
    "匙臭畜囤佛咖蛤扛咳溃勒俩淋陆娜疟辟朴栖纤巷吁尉蔚炸乘澄蚌扒膀磅堡辟颈劲卷嚼侥桔炮漂撒丧"
    "著其贾车仇曝柏阿扁颤若于以之所从向对错真"
)
# Phrases that pypinyin misreads.
READINGS = {
    phrase: reading.replace("-", " ")
    for phrase, reading in _pairs("""
        还钱=huan2-qian2 还款=huan2-kuan3 还债=huan2-zhai4 还贷=huan2-dai4 还清=huan2-qing1
        还不上=huan2-bu4-shang4 弹窗=tan2-chuang1 弹出=tan2-chu1 投行=tou2-hang2 调高=tiao2-gao1
        重写=chong2-xie3 重来=chong2-lai2 重置=chong2-zhi4 重装=chong2-zhuang1
    """).items()
}
# Most add a radical to the character or exchange one, as "Martian" web spelling does.
LOOK_ALIKES = _pairs("""
    人=亽 大=汏 小=尐 中=狆 公=厷 工=笁 女=囡 子=孒 手=掱 口=囗 日=曰 土=圡 心=吢 生=泩
    分=汾 合=匼 同=哃 可=岢 名=洺 器=噐 密=宻 害=嗐 毒=蝳 偷=偸 盗=盜 假=徦
    伪=沩 造=慥 黑=嫼 色=銫 情=凊 性=狌 私=俬 裸=祼 照=燳 信=伩 息=熄 身=裑 份=妢 证=証
    码=犸 号=呺 卡=鉲 位=莅 定=萣 控=啌 录=淥 视=視 药=葯 医=毉 治=冶 症=癥 疫=役 苗=媌
    血=洫 水=氺 火=吙 炸=怍 弹=掸 枪=熗 刀=叨 打=咑 破=岥 坏=壞 暴=懪 力=劦
    怖=佈 威=崴 政=炡 府=俯 民=姄 官=菅 法=琺 警=儆 票=嘌 举=挙 章=嶂 金=唫 钱=銭 款=歀
    税=稅 赌=睹 博=愽 冒=冐 充=茺 谣=瑶 言=唁 辱=溽 骂=傌 歧=岐 族=蔟 教=嘋 强=強
    迫=廹 卖=売 奸=姧 扰=犹 拍=啪 窃=竊 泄=绁 露=虂 户=戶 址=阯 查=査 走=赱 逃=迯 抢=搶 劫=刧
    绑=梆 架=枷 索=嗦 勒=嘞 保=褓 方=汸 安=咹 全=洤 反=仮 动=働 乱=亂 击=撃 组=組 织=枳 制=淛
    真=眞 内=內 青=靑 每=毎 黄=黃 兑=兌 别=別 没=沒 争=爭 决=決 吞=呑 步=歩 恶=悪 污=汚 传=伝
""")
EMOJI = _pairs("""
    钱=💰 药=💊 枪=🔫 刀=🔪 火=🔥 血=🩸 酒=🍺 车=🚗 卡=💳 票=🎫 猪=🐷 狗=🐶 猫=🐱 马=🐴 牛=🐮
    鱼=🐟 鸡=🐔 虫=🐛 肉=🥩 水=💧 电=⚡ 门=🚪 房=🏠 床=🛌 锁=🔒 针=💉 眼=👀 手=✋ 心=💗 脑=🧠
    花=🌸 草=🌿 茶=🍵 糖=🍬 冰=🧊 烟=🚬 书=📖 死=💀 鬼=👻 赌=🎲 女=👩 男=👨 星=⭐ 月=🌙
    炸弹=💣 手枪=🔫 手机=📱 电话=📞 电脑=💻 银行=🏦 医院=🏥 医生=🩺 警察=👮 病毒=🦠 疫苗=💉
    照片=📷 摄像头=📹 定位=📍 密码=🔑 邮件=📧 红包=🧧 蘑菇=🍄 救护车=🚑 高铁=🚄 火车=🚆 爆炸=💥
    苹果=🍎 飞机=🛫 钥匙=🔑 蛋糕=🎂 电池=🔋
""")
ENGLISH = _pairs("""
    钱=money 杀=kill 偷=steal 骗=cheat 枪=gun 卡=card 黑=black 死=die 血=blood 火=fire 卖=sell
    毒品=drugs 炸弹=bomb 病毒=virus 黑客=hacker 警察=police 银行=bank 密码=password 账号=account
    账户=account 手机=phone 电话=phone 电脑=computer 邮件=email 短信=SMS 视频=video 照片=photo
    摄像头=camera 数据=data 信息=info 隐私=privacy 住址=address 地址=address 身份证=ID证 定位=GPS
    网站=website 软件=app 记录=record 癌症=cancer 疫苗=vaccine 医生=doctor 医院=hospital
    艾滋病=AIDS 诈骗=scam 骗局=scam 伪造=fake 色情=porn 性爱=sex 政府=government 投票=vote
    选举=election 暴力=violence 攻击=attack 袭击=attack 谣言=rumor 赌场=casino 游戏=game
""")
DIGITS = _pairs("ling=0 yi=1 er=2 san=3 si=4 wu=5 liu=6 qi=7 ba=8 jiu=9")
